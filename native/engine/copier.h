#pragma once

#include "base/thread_pool.h"
#include "engine/job_queue.h"
#include "engine/staging.h"

namespace farbuf {

// How bytes are copied between two kinds of memory within this process.
enum class CopyMethod { Cpu, Device, Reached, Staged };
CopyMethod copy_method(const Memory& from, const Memory& to);

// Copies one range between two layouts on the calling thread, by the CPU or a device. Throws if neither can.
void copy_directly(const Layout& from, const Layout& to, uint64_t position, uint64_t length);

// Copies and checksums memory that this process can reach, on a bounded number of threads.
class Copier {
 public:
  using Progress = std::function<void()>;

  explicit Copier(ThreadPool& threads);

  // Copies `source` into the job's memory.
  void copy(const JobPtr& job, LayoutPtr source, Progress progress);

  // Writes one CRC32C for each block of the job's memory to `sums`.
  void checksum(const JobPtr& job, std::shared_ptr<std::vector<uint32_t>> sums, Progress progress);

 private:
  struct Task {
    std::function<void(const Layout&, uint64_t position, uint64_t length)> work;
    Progress progress;
  };
  using Queue = JobQueue<std::shared_ptr<Task>>;

  void schedule(const JobPtr& job, uint64_t slice_bytes, bool on_cpu, Task task);
  void drain();
  static void perform(const Queue::Slice& slice);

  ThreadPool& threads_;
  // The copier has its own pool, because a slow peer can tie up the buffers in the links' pools. Waiting for one of
  // those buffers would mean waiting for that peer, which code inside Job::touch() must never do.
  StagingPool staging_;
  Queue queue_;
  std::mutex mutex_;
  size_t spare_workers_;
};

}  // namespace farbuf
