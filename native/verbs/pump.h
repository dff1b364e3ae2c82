#pragma once

#include <deque>
#include <list>
#include <mutex>
#include <thread>

#include "base/clock.h"
#include "base/descriptor.h"
#include "verbs/job.h"
#include "verbs/rail.h"

namespace farbuf::verbs {

// A thread that splits jobs into chains of work requests, spreads them over its rails' queue pairs, and polls their
// completions. The first error destroys every queue pair and fails every job.
class Pump {
 public:
  struct Settings {
    uint64_t batch_bytes = 1 << 20;
    // The most bytes in flight on one queue pair. It bounds how long a cancelled job takes to drain.
    uint64_t window_bytes = 4 << 20;
    // Follow writes with a read, which completes only once they have crossed the peer's PCIe bus.
    bool read_back = true;
    // Called now and then while bytes move.
    std::function<void()> progress;
  };

  Pump(std::vector<std::shared_ptr<Rail>> rails, Settings settings);
  ~Pump() { stop(); }

  // Any thread may call these, and so may a job's `done`.
  void submit(std::shared_ptr<Job> job);
  void cancel(Job& job);
  void cancel(uint64_t id);
  void sever(const std::string& why);

  // A count that grows as bytes move.
  uint64_t progress() const { return progress_; }

  // Ends the thread. The rails stay usable unless jobs were unfinished.
  void stop();

 private:
  struct Batch {
    Job* job;
    unsigned requests;
    uint64_t bytes;
  };

  struct Lane {
    size_t rail;
    unsigned queue_pair;
    std::deque<Batch> batches;
    unsigned requests = 0;
    uint64_t bytes = 0;
  };

  void run();
  bool take_orders();
  bool post();
  bool post_batch(Job& job);
  void post_chain(Job& job, const RailKeys& keys, Lane& lane, unsigned room);
  bool reap();
  void finish_quiet_jobs();
  void sleep();
  void wake();
  void fail(const Status& status, const Job* culprit);

  const std::vector<std::shared_ptr<Rail>> rails_;
  const Settings settings_;
  std::vector<Lane> lanes_;
  size_t next_lane_ = 0;
  // One word for each rail, where read-backs land.
  std::vector<uint64_t> sinks_;
  std::vector<Registration> sink_registrations_;

  std::list<std::shared_ptr<Job>> waiting_;  // jobs with more to post, in round-robin order
  std::list<std::shared_ptr<Job>> posted_;
  Status failure_;
  // False once a queue pair could not be destroyed. Jobs are then never finished, since bytes may still move.
  bool fenced_ = true;
  Clock::time_point last_progress_;
  std::atomic<uint64_t> progress_ = 0;

  std::mutex mutex_;
  std::vector<std::shared_ptr<Job>> submitted_;
  std::vector<uint64_t> cancelled_ids_;
  std::string severed_;
  bool stopping_ = false, sleeping_ = false, cancellations_ = false, orders_ = false;
  Descriptor alarm_;
  std::once_flag stopped_;
  std::thread thread_;
};

}  // namespace farbuf::verbs
