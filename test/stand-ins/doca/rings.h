#pragma once

#include "cuda/api.h"
#include "fabric.h"

namespace fabric {

// A queue pair's send and completion rings in GPU memory, and a thread that acts as their NIC. The thread parses ring
// entries by their documented byte offsets, without using DOCA's structs.
class Rings {
 public:
  // The GPU's CUDA context must be current, both here and in the destructor.
  Rings(ibv_pd* domain, uint32_t depth, bool by_proxy);
  ~Rings();

  Endpoint& endpoint() { return endpoint_; }
  uint64_t device_address() const { return memory_; }
  void start();
  // Acts as DOCA's CPU proxy: copies the count of posted requests to the doorbell. Returns whether the count changed.
  bool relay_doorbell();

 private:
  uint32_t pending() const;
  Request decode(const uint8_t* slot, uint64_t index) const;
  void serve(uint32_t count);
  void run();

  Endpoint endpoint_;
  const uint32_t depth_;
  farbuf::cuda::Address memory_ = 0, requests_ = 0, completions_ = 0;
  // Two words of host memory that the GPU can write: the NIC's doorbell, and the count of posted requests.
  uint64_t* words_ = nullptr;
  uint64_t done_ = 0, relayed_ = 0;
  std::atomic<bool> ending_ = false;
  std::thread thread_;
};

}  // namespace fabric
