#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>

namespace farbuf {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::milliseconds;

// Returns zero once the deadline has passed.
inline Milliseconds time_until(Clock::time_point deadline) {
  return std::max(std::chrono::ceil<Milliseconds>(deadline - Clock::now()), Milliseconds::zero());
}

// Records when something last happened. Safe to use from any thread.
class Activity {
 public:
  void touch() { last_.store(Clock::now(), std::memory_order_relaxed); }
  Clock::duration idle() const { return Clock::now() - last_.load(std::memory_order_relaxed); }

 private:
  std::atomic<Clock::time_point> last_{Clock::now()};
};

}  // namespace farbuf
