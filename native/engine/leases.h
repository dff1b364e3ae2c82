#pragma once

#include <map>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "engine/deadlines.h"
#include "engine/events.h"

namespace farbuf {

// Tracks the expiry time of each share that has a ttl.
class Leases {
 public:
  struct Lease {
    uint64_t share;
    Milliseconds ttl;
    Ticket expired;  // settles once the lease has expired and is fenced
  };

  // Adds a lease and returns its expiry time.
  Clock::time_point add(const Lease& lease) {
    std::lock_guard lock(mutex_);
    return (by_share_[lease.share] = by_time_.emplace(Clock::now() + lease.ttl, lease))->first;
  }

  std::optional<Lease> remove(uint64_t share) {
    std::lock_guard lock(mutex_);
    auto found = by_share_.extract(share);
    return found ? std::optional(by_time_.extract(found.mapped()).mapped()) : std::nullopt;
  }

  std::vector<Lease> take_expired(Clock::time_point now) {
    std::lock_guard lock(mutex_);
    std::vector<Lease> expired;
    for (; !by_time_.empty() && by_time_.begin()->first <= now; by_time_.erase(by_time_.begin())) {
      by_share_.erase(expired.emplace_back(by_time_.begin()->second).share);
    }
    return expired;
  }

  Clock::time_point next_expiry() {
    std::lock_guard lock(mutex_);
    return by_time_.empty() ? kNever : by_time_.begin()->first;
  }

 private:
  using ByTime = std::multimap<Clock::time_point, Lease>;

  std::mutex mutex_;
  ByTime by_time_;
  std::unordered_map<uint64_t, ByTime::iterator> by_share_;
};

}  // namespace farbuf
