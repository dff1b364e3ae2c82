#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "base/lending_pool.h"
#include "cuda/driver.h"
#include "cuda/worker.h"

namespace farbuf::cuda {

struct DeviceInfo {
  std::string kind;
  std::string model;
  std::string bus_id;
  std::string capability;
  Uuid uuid;
  size_t memory_bytes;
  int compute_mode;
  bool integrated;
  // Whether kernels can access registered host memory at the same address as the CPU.
  bool uses_host_pointers;
};

struct Kernels {
  FunctionHandle copy;
  FunctionHandle checksum;
};

struct CodecKernels {
  FunctionHandle encode, join, decode;
};

// One GPU. Its primary context is retained on first use and never released.
class Device {
 public:
  // Starts the driver on first use. Devices are never destroyed: engine threads may use them during exit.
  static const std::vector<Device*>& all();

  // Makes the device's context current, and restores the thread's own afterwards.
  class Current {
   public:
    explicit Current(Device& device);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();
  };

  const DeviceInfo& info() const { return info_; }

  // Calls `work` with a Worker from the pool. Then waits for the GPU work that was queued, even if `work` threw.
  template <typename Work>
  void run(Work&& work) {
    Current current(*this);
    auto worker = workers_.borrow();
    Status queued = attempt([&] { work(*worker); });
    Result finished = worker->finish();
    if (!queued.ok()) throw Error(queued.code, queued.message);
    check(finished, "finish work on the GPU");
  }

  Address allocate_zeroed(uint64_t size);
  void free(Address address);

  // Pins host memory for every device. Does nothing if it is already pinned.
  void pin(void* host, size_t size);
  void unpin(void* host);

  // Whether this device's kernels can address the other device's memory. Enables peer access if they can.
  bool reaches(Device& other);

  // The methods below need this device's context to be current.
  const Kernels& kernels();
  // The codec's kernels are a separate module, so that a node that never compresses never loads them.
  const CodecKernels& codec_kernels();
  StreamHandle launch_stream() { return lazy_stream(launch_stream_); }
  // Large copies share this stream so that they run one at a time, which is faster overall than competing for
  // bandwidth.
  StreamHandle bulk_stream() { return lazy_stream(bulk_stream_); }

 private:
  explicit Device(int ordinal);
  ContextHandle context();
  StreamHandle lazy_stream(StreamHandle& stream);

  int id_ = 0;
  DeviceInfo info_{};
  LendingPool<Worker> workers_;

  std::mutex context_mutex_;
  ContextHandle context_ = nullptr;
  std::mutex kernels_mutex_;
  Kernels kernels_{};
  CodecKernels codec_kernels_{};
  std::mutex stream_mutex_;
  StreamHandle launch_stream_ = nullptr;
  StreamHandle bulk_stream_ = nullptr;
  std::mutex peers_mutex_;
  std::map<Device*, bool> peers_;
};

}  // namespace farbuf::cuda
