#pragma once

#include <optional>

#include "base/clock.h"
#include "base/error.h"

namespace farbuf {

constexpr Clock::time_point kNever = Clock::time_point::max();

// The time limits of one operation. The defaults never expire.
struct Deadlines {
  static constexpr Milliseconds kNone{int64_t{1} << 40};
  // This node's own devices may take this many times the `fence` timeout to stop. They get longer than a peer does,
  // because local memory that is not fenced in time has to be leaked.
  static constexpr int kOwnFenceTimeouts = 5;

  Clock::time_point started = Clock::now();
  Milliseconds timeout = kNone;  // the total time allowed, counted from `started`
  Milliseconds stall = kNone;    // the time allowed without progress
  Milliseconds fence = kNone;    // the time allowed for a peer to confirm that it has stopped

  // Returns when to check the deadlines next. Stalls are found by sampling, so checks are at most a second apart.
  Clock::time_point next_check(Clock::time_point now) const {
    Clock::time_point sample = now + std::min<Clock::duration>(stall / 4, std::chrono::seconds(1));
    return started + timeout >= now ? std::min(sample, started + timeout) : sample;
  }

  Status timed_out() const {
    return {Code::Timeout, "the copy did not finish within " + std::to_string(timeout.count()) + " ms"};
  }
  Status stalled() const {
    return {Code::Timeout, "the copy made no progress for " + std::to_string(stall.count()) + " ms"};
  }
  static Status unfenced() {
    return {Code::FenceFailed, "a transfer could not be stopped in time, so bytes may still land"};
  }
};

}  // namespace farbuf
