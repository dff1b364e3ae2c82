#pragma once

#include <deque>
#include <unordered_map>

#include "engine/job.h"

namespace farbuf {

// Tracks shares and running jobs. Every job starts here, so a revoke or a free can find and stop all that it affects.
class Registry {
 public:
  void share(uint64_t id, LayoutPtr layout, bool writable);

  // Throws unless the share exists.
  void require(uint64_t share);

  // Starts a job for a peer on the part of a share that `selection` picks.
  JobPtr admit_peer(uint64_t share, const Layout& selection, bool writing, Job::Ended ended);

  // Starts a job that marks a whole share as in use, for as long as a peer can use its RDMA key to that share.
  JobPtr admit_grant(uint64_t share);

  // Starts a job for this node. `source` is set for a copy between local views.
  JobPtr admit(LayoutPtr layout, LayoutPtr source, Job::Ended ended);

  // revoke() stops the jobs that use a share, and retire() stops those that use a region. Both hold a reference to
  // `fence` until those jobs can no longer access memory. Releasing `fence` signals that the memory is fenced.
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
  JobPtr add_job(LayoutPtr layout, LayoutPtr source, uint64_t share, Job::Ended ended);
  void stop(std::unique_lock<std::mutex> lock, const std::function<bool(const Entry&)>& affected, const Status& why,
            const std::shared_ptr<void>& fence);

  std::mutex mutex_;
  std::unordered_map<uint64_t, Share> shares_;
  std::unordered_map<uint64_t, Entry> jobs_;
  std::deque<uint64_t> expired_;  // recently expired leases, so that errors can say "expired" and not "revoked"
  uint64_t last_job_ = 0;
};

}  // namespace farbuf
