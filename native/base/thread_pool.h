#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "base/clock.h"

namespace farbuf {

// A pool that grows on demand, so a task that blocks never delays other tasks. A thread exits after a few idle seconds.
class ThreadPool {
 public:
  // `polling` is how long one idle thread spins before it sleeps.
  explicit ThreadPool(Clock::duration polling = {}) { state_->polling = polling; }
  ~ThreadPool() { join(); }

  void run(std::function<void()> task);

  // Waits for all tasks, including those started by other tasks.
  void join();

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable work, empty;
    std::deque<std::function<void()>> tasks;
    size_t threads = 0, idle = 0;
    bool joining = false;
    Clock::duration polling{};
    bool polled = false;
    std::atomic<bool> wanted = false;  // tells the spinning thread that there is a task
  };

  static void work(State& state);
  static void poll(State& state, std::unique_lock<std::mutex>& lock);

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace farbuf
