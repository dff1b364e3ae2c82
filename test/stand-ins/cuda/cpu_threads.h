// Defines CUDA's keywords and intrinsics so that a kernel compiles for the CPU. Include it before the kernel's source.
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
// Translates a device address to a host pointer. Throws if a real GPU would fault on the access.
void* reach(Address address, size_t bytes, size_t alignment);

// These two functions let the block's other threads run. Only kernels that set `CpuKernel::together` may call them.
void wait_at_barrier();
void let_others_run();

}  // namespace farbuf::cuda

template <typename T>
T* at(uint64_t address) {
  return static_cast<T*>(farbuf::cuda::reach(address, sizeof(T), alignof(T)));
}

// Not atomic. It is used only on shared memory, and a block's threads all run on one CPU thread.
inline void atomicMax(unsigned* to, unsigned value) { *to = std::max(*to, value); }

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
// Each CPU thread runs one block at a time, so a thread-local variable acts as the block's shared memory.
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
