#pragma once

#include <thread>

#include "base/clock.h"

namespace farbuf {

// Spins until `ready` returns true or `time` has passed. This saves the tens of microseconds of waking a thread.
template <typename Ready>
bool poll_for(Clock::duration time, Ready&& ready) {
  // Start yielding after this long, since the thread being waited for may need this core.
  constexpr std::chrono::microseconds kGiveWayAfter{5};
  if (ready()) return true;
  if (time == Clock::duration::zero()) return false;
  for (auto start = Clock::now(); !ready();) {
    auto waited = Clock::now() - start;
    if (waited >= time) return false;
    if (waited >= kGiveWayAfter) std::this_thread::yield();
  }
  return true;
}

}  // namespace farbuf
