#include "base/thread_pool.h"

#include <utility>

#include "base/polling.h"

namespace farbuf {

constexpr std::chrono::seconds kIdleLife{5};

void ThreadPool::run(std::function<void()> task) {
  std::unique_lock lock(state_->mutex);
  state_->tasks.push_back(std::move(task));
  if (state_->tasks.size() <= state_->idle) {
    bool for_poller = state_->polled && state_->tasks.size() == 1;
    lock.unlock();
    if (for_poller) return state_->wanted.store(true);
    state_->work.notify_one();
    return;
  }
  try {
    std::thread([state = state_] { work(*state); }).detach();
    state_->threads++;
  } catch (const std::system_error&) {
    // No thread could be started, so the task stays queued until an existing thread is free.
  }
}

void ThreadPool::work(State& state) {
  std::unique_lock lock(state.mutex);
  while (true) {
    state.idle++;
    poll(state, lock);
    state.work.wait_for(lock, kIdleLife, [&] { return !state.tasks.empty() || state.joining; });
    state.idle--;
    if (state.tasks.empty()) break;
    auto task = std::move(state.tasks.front());
    state.tasks.pop_front();
    lock.unlock();
    task();
    task = nullptr;  // destroy the task outside the lock, since its captures' destructors may call run()
    lock.lock();
  }
  if (--state.threads == 0) state.empty.notify_all();
}

void ThreadPool::poll(State& state, std::unique_lock<std::mutex>& lock) {
  if (!state.tasks.empty() || std::exchange(state.polled, true)) return;
  state.wanted = false;
  lock.unlock();
  poll_for(state.polling, [&] { return state.wanted.load(); });
  lock.lock();
  state.polled = false;
}

void ThreadPool::join() {
  std::unique_lock lock(state_->mutex);
  state_->joining = true;
  state_->work.notify_all();
  state_->empty.wait(lock, [&] { return state_->threads == 0; });
}

}  // namespace farbuf
