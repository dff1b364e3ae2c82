#include "engine/job.h"

namespace farbuf {

bool Job::enter() {
  std::lock_guard lock(mutex_);
  if (finished_) return false;
  inside_++;
  return true;
}

void Job::leave() {
  std::unique_lock lock(mutex_);
  inside_--;
  end_if_quiet(std::move(lock));
}

void Job::on_failure(Ended stop) {
  std::unique_lock lock(mutex_);
  if (!finished_) return void(stop_ = std::move(stop));
  lock.unlock();
  if (!status_.ok()) stop(status_);
}

void Job::finish(Status status, std::shared_ptr<void> fence) {
  std::unique_lock lock(mutex_);
  if (!finished_.exchange(true)) status_ = std::move(status);
  fences_.push_back(std::move(fence));
  if (Ended stop = std::exchange(stop_, nullptr); stop && !status_.ok()) {
    lock.unlock();
    std::exchange(stop, nullptr)(status_);
    lock.lock();
  }
  end_if_quiet(std::move(lock));
}

void Job::end_if_quiet(std::unique_lock<std::mutex> lock) {
  if (!finished_ || inside_ > 0) return;
  auto fences = std::exchange(fences_, {});
  auto ended = std::exchange(ended_, nullptr);
  lock.unlock();
  if (ended) ended(status_);
}

}  // namespace farbuf
