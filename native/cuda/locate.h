// Lets a kernel turn an offset within a span into a device address.
#pragma once

#include "global_memory.h"
#include "kernel_arguments.h"

namespace farbuf::cuda {

struct Extent {
  u64 address;
  u32 length;
};

__device__ __forceinline__ u32 smaller(u32 a, u32 b) { return a < b ? a : b; }

// Returns the address of the byte at `position`, and how many bytes from there on are contiguous.
__device__ __forceinline__ Extent locate(DeviceSpan span, u32 position) {
  u32 low = 0, high = span.count - 1;
  while (low < high) {
    u32 middle = (low + high) / 2;
    if (at<const DeviceRun>(span.runs + middle * sizeof(DeviceRun))->end <= position) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  DeviceRun run = *at<const DeviceRun>(span.runs + low * sizeof(DeviceRun));
  u32 inside = position - run.begin + run.skip;
  if (!run.indices) return {run.address + inside, run.end - position};
  u32 piece = inside / run.piece_size;
  inside -= piece * run.piece_size;
  u32 index = *at<const u32>(run.indices + piece * sizeof(u32));
  return {run.address + index * run.stride + inside, smaller(run.piece_size - inside, run.end - position)};
}

}  // namespace farbuf::cuda
