#pragma once

#include <deque>
#include <unordered_map>

#include "engine/job.h"

namespace farbuf {

// What peers may reach, and every job in progress: the one place that admits work and fences it.
class Registry {
 public:
  void share(uint64_t id, LayoutPtr layout, bool writable);

  // Throws unless the share exists.
  void require(uint64_t share);

  // A peer's job on the part of a share that `selection` picks.
  JobPtr admit_peer(uint64_t share, const Layout& selection, bool writing, Job::Ended ended);

  // This node's own job. A copy between local views also reads `source`.
  JobPtr admit(LayoutPtr layout, LayoutPtr source, Job::Ended ended);

  // Each lets go of `fence` once none of the jobs that it stops can touch memory again.
  void revoke(uint64_t share, std::shared_ptr<void> fence, bool expired);
  void retire(const RegionPtr& region, std::shared_ptr<void> fence);
  void stop_all();

 private:
  struct Share {
    LayoutPtr layout;
    bool writable;
  };
  struct Entry {
    JobPtr job;
    LayoutPtr source;
    uint64_t share;
  };

  Share find(uint64_t share);
  JobPtr enrol(LayoutPtr layout, LayoutPtr source, uint64_t share, Job::Ended ended);
  void stop(std::unique_lock<std::mutex> lock, const std::function<bool(const Entry&)>& affected, const Status& why,
            const std::shared_ptr<void>& fence);

  std::mutex mutex_;
  std::unordered_map<uint64_t, Share> shares_;
  std::unordered_map<uint64_t, Entry> jobs_;
  std::deque<uint64_t> expired_;  // the latest leases that ran out
  uint64_t last_job_ = 0;
};

}  // namespace farbuf
