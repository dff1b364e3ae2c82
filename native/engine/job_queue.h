#pragma once

#include <algorithm>
#include <deque>
#include <optional>

#include "engine/job.h"

namespace farbuf {

// Hands out slices of jobs round-robin, so that a large copy never holds up a small one.
template <typename Task>
class JobQueue {
 public:
  struct Slice {
    JobPtr job;
    Task task;
    uint64_t position, length;
  };

  void push(JobPtr job, Task task, uint64_t slice_bytes) {
    std::lock_guard lock(mutex_);
    waiting_.push_back({std::move(job), std::move(task), 0, slice_bytes});
  }

  std::optional<Slice> take() {
    std::vector<Slice> stopped;  // destroyed after the lock is released
    std::lock_guard lock(mutex_);
    while (!waiting_.empty()) {
      Slice slice = std::move(waiting_.front());
      waiting_.pop_front();
      if (slice.job->finished()) {
        stopped.push_back(std::move(slice));
        continue;
      }
      uint64_t left = slice.job->layout().size() - slice.position;
      if (left > slice.length) waiting_.push_back({slice.job, slice.task, slice.position + slice.length, slice.length});
      slice.length = std::min(slice.length, left);
      return slice;
    }
    return std::nullopt;
  }

  bool empty() {
    std::lock_guard lock(mutex_);
    return waiting_.empty();
  }

 private:
  std::mutex mutex_;
  std::deque<Slice> waiting_;
};

}  // namespace farbuf
