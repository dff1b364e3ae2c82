#include "engine/watcher.h"

#include <poll.h>

namespace farbuf {
namespace {

constexpr Milliseconds kLongestSleep{INT32_MAX};

bool drain(Socket& socket) {
  char scrap[4096];
  iovec vector{scrap, sizeof scrap};
  return socket.receive_some({&vector, 1}) > 0;
}

void send_byte(Socket& socket) {
  char byte = 0;
  iovec vector{&byte, 1};
  socket.send_some({&vector, 1});
}

}  // namespace

Watcher::Watcher(EventQueue& events) : Watcher(events, Socket::pair()) {}

Watcher::Watcher(EventQueue& events, std::pair<Descriptor, Descriptor> sockets)
    : events_(events),
      wake_reader_(std::move(sockets.first)),
      wake_writer_(std::move(sockets.second)),
      thread_([this] { run(); }) {}

void Watcher::wake() { send_byte(wake_writer_); }

void Watcher::when_readable(const Socket& socket, std::function<void()> ready) {
  std::lock_guard lock(mutex_);
  if (stopping_) return;
  parked_[socket.fd()] = std::move(ready);
  wake();
}

void Watcher::start_heartbeat(Ticket ticket, Descriptor socket, Milliseconds interval, Milliseconds timeout) {
  std::lock_guard lock(mutex_);
  heartbeats_.emplace(ticket, Heartbeat{Socket(std::move(socket)), interval, timeout, Clock::now(), Clock::now()});
  wake();
}

void Watcher::stop_heartbeat(Ticket ticket) {
  std::lock_guard lock(mutex_);
  heartbeats_.erase(ticket);
}

void Watcher::on_check(std::function<void()> check) {
  std::lock_guard lock(mutex_);
  check_ = std::move(check);
}

void Watcher::check_by(Clock::time_point time) {
  for (auto next = next_check_.load(); time < next;) {
    if (next_check_.compare_exchange_weak(next, time)) return wake();
  }
}

void Watcher::stop() {
  std::unique_lock lock(mutex_);
  if (std::exchange(stopping_, true)) return;
  wake();
  lock.unlock();
  thread_.join();
  lock.lock();
  auto abandoned = std::exchange(parked_, {});
  heartbeats_.clear();
  lock.unlock();
}

void Watcher::run() {
  std::vector<pollfd> watched;
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    if (next_check_.load() <= Clock::now()) {
      next_check_ = kNever;
      check_();
    }
    auto next = std::min(exchange_heartbeats(), next_check_.load());
    int timeout = next == kNever ? -1 : static_cast<int>(std::min(time_until(next), kLongestSleep).count());
    watched.assign(1, {wake_reader_.fd(), POLLIN, 0});
    for (const auto& [fd, ready] : parked_) watched.push_back({fd, POLLIN, 0});
    lock.unlock();
    ::poll(watched.data(), static_cast<nfds_t>(watched.size()), timeout);
    if (watched[0].revents) drain(wake_reader_);
    for (const pollfd& entry : std::span(watched).subspan(1)) {
      if (!entry.revents) continue;
      lock.lock();
      auto parked = parked_.extract(entry.fd);
      lock.unlock();
      parked.mapped()();
    }
    lock.lock();
  }
}

// Returns the time at which the next heartbeat is due.
Clock::time_point Watcher::exchange_heartbeats() {
  auto now = Clock::now();
  auto next = kNever;
  for (auto entry = heartbeats_.begin(); entry != heartbeats_.end();) {
    Status status = attempt([&] { beat(entry->second, now); });
    if (status.ok()) {
      next = std::min(next, (entry++)->second.due);
    } else {
      events_.push({Event::Kind::Closed, entry->first, status});
      entry = heartbeats_.erase(entry);
    }
  }
  return next;
}

void Watcher::beat(Heartbeat& heartbeat, Clock::time_point now) {
  if (now < heartbeat.due) return;
  // Align to multiples of the interval, so that one wake-up serves all peers.
  heartbeat.due = now + heartbeat.interval - now.time_since_epoch() % heartbeat.interval;
  if (drain(heartbeat.socket)) heartbeat.heard = now;
  if (now - heartbeat.heard > heartbeat.timeout) {
    throw Error(Code::PeerLost, "no heartbeat came for " + std::to_string(heartbeat.timeout.count()) + " ms");
  }
  send_byte(heartbeat.socket);
}

}  // namespace farbuf
