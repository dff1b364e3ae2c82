// A tile holds one decoded codec block in shared memory. It gathers bytes from a span's pieces, or scatters them back.
#pragma once

#include "codec_arguments.h"
#include "locate.h"

namespace farbuf::cuda {

using codec::u8;

// Each thread handles 128 consecutive bytes. A padding word after every 128 bytes avoids shared-memory bank conflicts.
constexpr u32 kTileBytesPerThread = codec::kBlockBytes / kBlockThreads;

struct Tile {
  u32 words[(codec::kBlockBytes / 4 + 32) / 32 * 33];

  __device__ u32& word(u32 index) { return words[index + index / 32]; }
  __device__ u8& byte(u32 offset) { return reinterpret_cast<u8*>(&word(offset / 4))[offset % 4]; }

  // Reads four bytes at an offset that need not be aligned.
  __device__ u32 value(u32 offset) {
    return static_cast<u32>((static_cast<u64>(word(offset / 4 + 1)) << 32 | word(offset / 4)) >> offset % 4 * 8);
  }

  // Calls whole(word index, address) for each 16 bytes that are contiguous and aligned. Calls single(offset, address)
  // for each remaining byte.
  template <typename Whole, typename Single>
  __device__ __forceinline__ static void each_part(DeviceSpan span, u32 position, u32 size, Whole whole,
                                                   Single single) {
    for (u32 first = threadIdx.x * sizeof(uint4); first < size; first += kBlockThreads * sizeof(uint4)) {
      u32 end = smaller(first + sizeof(uint4), size);
      for (u32 offset = first; offset < end;) {
        Extent extent = locate(span, position + offset);
        u32 bytes = smaller(extent.length, end - offset);
        if (bytes == sizeof(uint4) && extent.address % sizeof(uint4) == 0) {
          whole(first / 4, extent.address);
        } else {
#pragma unroll 1
          for (u32 i = 0; i < bytes; i++) single(offset + i, extent.address + i);
        }
        offset += bytes;
      }
    }
  }

  // Returns whether any byte that this thread moved is not zero.
  __device__ __forceinline__ bool gather(DeviceSpan from, u32 position, u32 size) {
    u32 seen = 0;
    auto whole = [&](u32 index, u64 address) {
      uint4 four = *at<const uint4>(address);
      word(index) = four.x, word(index + 1) = four.y, word(index + 2) = four.z, word(index + 3) = four.w;
      seen |= four.x | four.y | four.z | four.w;
    };
    each_part(from, position, size, whole, [&](u32 offset, u64 address) { seen |= byte(offset) = *at<u8>(address); });
    return seen != 0;
  }

  __device__ __forceinline__ void scatter(DeviceSpan to, u32 position, u32 size) {
    auto whole = [&](u32 index, u64 address) {
      *at<uint4>(address) = {word(index), word(index + 1), word(index + 2), word(index + 3)};
    };
    each_part(to, position, size, whole, [&](u32 offset, u64 address) { *at<u8>(address) = byte(offset); });
  }
};

struct Sums {
  u32 before, total;
};

// A prefix sum of `own` over the block's threads. Every thread must call it, and each call needs its own `shared`.
__device__ __forceinline__ Sums sum_over_threads(u32* shared, u32 own) {
  shared[threadIdx.x] = own;
  __syncthreads();
  Sums sums{0, 0};
#pragma unroll 8
  for (u32 thread = 0, self = threadIdx.x; thread < kBlockThreads; thread++) {
    sums.before += thread < self ? shared[thread] : 0;
    sums.total += shared[thread];
  }
  return sums;
}

}  // namespace farbuf::cuda
