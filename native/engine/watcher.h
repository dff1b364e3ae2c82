#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "base/socket.h"
#include "engine/deadlines.h"
#include "engine/events.h"

namespace farbuf {

// A thread that polls idle sockets, exchanges heartbeats and checks deadlines. An idle engine has no other thread.
class Watcher {
 public:
  explicit Watcher(EventQueue& events);
  ~Watcher() { stop(); }

  // Calls `ready` once, on the watcher's thread, when the socket becomes readable. `ready` must keep the socket alive.
  void when_readable(const Socket& socket, std::function<void()> ready);

  // Sends a byte every `interval`. Reports a Closed event for `ticket` if no byte arrives for `timeout`.
  void start_heartbeat(Ticket ticket, Descriptor socket, Milliseconds interval, Milliseconds timeout);
  void stop_heartbeat(Ticket ticket);

  // on_check() sets a callback that runs on the watcher's thread. check_by() schedules it to run no later than `time`.
  void on_check(std::function<void()> check);
  void check_by(Clock::time_point time);

  void stop();

 private:
  struct Heartbeat {
    Socket socket;
    Milliseconds interval, timeout;
    Clock::time_point heard, due;
  };

  explicit Watcher(EventQueue& events, std::pair<Descriptor, Descriptor> sockets);
  void run();
  void wake();
  Clock::time_point exchange_heartbeats();
  static void beat(Heartbeat& heartbeat, Clock::time_point now);

  EventQueue& events_;
  Socket wake_reader_, wake_writer_;
  std::mutex mutex_;
  std::map<int, std::function<void()>> parked_;
  std::map<Ticket, Heartbeat> heartbeats_;
  std::function<void()> check_;
  std::atomic<Clock::time_point> next_check_ = kNever;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace farbuf
