#pragma once

#include <atomic>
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
    // Whether to follow writes with a read. The read completes only once the writes have reached the peer's memory.
    bool read_back = true;
    // Called about every 20 ms while bytes move.
    std::function<void()> progress;
  };

  Pump(std::vector<std::shared_ptr<Rail>> rails, Settings settings);
  ~Pump() { stop(); }

  // Any thread may call these, and so may a job's `done`.
  void submit(std::shared_ptr<Job> job);
  void cancel(uint64_t id);
  void sever(const std::string& why);

  // Adds a rail, and returns the index that RailKeys use for it. It can block, since it registers memory.
  size_t add(std::shared_ptr<Rail> rail);
  // Pins the pump's thread to these CPUs.
  void run_on(std::span<const uint32_t> cpus);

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
    std::deque<Batch> batches;
    unsigned requests = 0;
    uint64_t bytes = 0;
  };

  struct Attached {
    explicit Attached(std::shared_ptr<Rail> it);

    const std::shared_ptr<Rail> rail;
    std::vector<Lane> lanes;  // one for each queue pair
    unsigned batches = 0;
    uint64_t sink = 0;  // the destination of the reads that `read_back` adds
    Registration sink_registration;
  };

  void run();
  bool take_orders();
  bool post();
  bool post_batch(Job& job);
  void post_chain(Job& job, const RailKeys& keys, unsigned queue_pair, unsigned room);
  bool reap();
  void finish_quiet_jobs();
  void sleep();
  void wake();
  void fail(const Status& status, const Job* culprit);

  const Settings settings_;
  std::vector<std::unique_ptr<Attached>> rails_;
  size_t next_turn_ = 0;

  std::list<std::shared_ptr<Job>> waiting_;  // jobs with more to post, in round-robin order
  std::list<std::shared_ptr<Job>> posted_;
  Status failure_;
  // False once a queue pair could not be destroyed. Jobs are then never finished, since bytes may still move.
  bool fenced_ = true;
  Clock::time_point last_progress_;
  std::atomic<uint64_t> progress_ = 0;

  std::mutex mutex_;
  std::vector<std::shared_ptr<Job>> submitted_;
  std::vector<std::unique_ptr<Attached>> added_;
  size_t rail_count_ = 0;
  std::vector<uint64_t> cancelled_;
  std::string severed_;
  bool stopping_ = false, sleeping_ = false, orders_ = false;
  Descriptor alarm_;
  std::once_flag stopped_;
  std::thread thread_;
};

}  // namespace farbuf::verbs
