// Kernels access global memory only through `at`. The tests' CPU build has its own `at`, which checks each access.
#pragma once

#ifdef __CUDA_ARCH__
template <typename T>
__device__ __forceinline__ T* at(unsigned long long address) {
  return static_cast<T*>(__cvta_global_to_generic(address));
}
#endif
