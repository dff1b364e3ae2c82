// What a kernel needs in order to be compiled for the CPU. Include it before the kernel's source.
#pragma once

#include <algorithm>
#include <cstring>

#include "cpu_kernels.h"

namespace farbuf::cuda {

struct Axis {
  unsigned x;
};

struct Place {
  Axis block, thread, threads, blocks;
};

const Place& place();
// Fails at an access that the device could not make.
void* reach(Address address, size_t bytes, size_t alignment);

// For kernels whose threads run together.
void wait_at_barrier();
void let_others_run();

}  // namespace farbuf::cuda

template <typename T>
T* at(uint64_t address) {
  return static_cast<T*>(farbuf::cuda::reach(address, sizeof(T), alignof(T)));
}

// For shared memory only, where a block's threads take turns.
inline void atomicMax(unsigned* to, unsigned value) { *to = std::max(*to, value); }

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
// One block runs at a time on each of the CPU's threads.
#define __shared__ static thread_local
#define __syncthreads farbuf::cuda::wait_at_barrier
#define __threadfence_system __sync_synchronize
#define atomicAdd __sync_fetch_and_add
#define __popc __builtin_popcount
#define atomicOr __sync_fetch_and_or
#define atomicXor __sync_fetch_and_xor
#define atomicCAS __sync_val_compare_and_swap
#define blockIdx farbuf::cuda::place().block
#define threadIdx farbuf::cuda::place().thread
#define blockDim farbuf::cuda::place().threads
#define gridDim farbuf::cuda::place().blocks
