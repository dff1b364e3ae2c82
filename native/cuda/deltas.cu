// Makes and applies deltas on the GPU, in the format of payload/value_delta.h. services/versions/gpu-deltas.ts launches
// these kernels. After a change here, run `node scripts/ptx.mjs` and commit deltas.ptx.
//
// The 16-bit values are cut into chunks, and chunks into tiles. Each chunk has its own delta, preceded by a u32 length.
// The values' address must be a multiple of 16. In the kernels' parameters, `size` is the values' byte count, and must
// be even. `starts` is a u32 table of each chunk's offset in `delta`, followed by the end of the last chunk.
#include "global_memory.h"
#include "kernel_arguments.h"

namespace farbuf::cuda::deltas {

using u8 = unsigned char;
using u16 = unsigned short;

constexpr u32 kChunkBytes = 4 << 20;
constexpr u32 kTileBytes = 1024;
constexpr u32 kTilesInChunk = kChunkBytes / kTileBytes;
constexpr u32 kThreads = 128;

// The result of `delta_measure` for one tile. `first` and `next` are indices of values within the tile.
struct alignas(8) Measured {
  u16 first;
  u16 next;   // the index after the last change, or 0 if there is none
  u32 bytes;  // the encoded size, without the first change's position, whose encoding depends on earlier tiles
};

// `delta_place` replaces each Measured with a Placed.
struct alignas(8) Placed {
  u32 offset;  // the tile's byte offset in its chunk's delta
  u32 next;    // the index in the chunk after the last change in earlier tiles, or 0 if there is none
};

__device__ __forceinline__ u64 thread_index() { return u64{blockIdx.x} * blockDim.x + threadIdx.x; }

__device__ __forceinline__ u32 part_size(u64 size, u64 start, u32 most) {
  return size - start < most ? static_cast<u32>(size - start) : most;
}

__device__ __forceinline__ u32 varint_bytes(u32 number) { return 1 + (number >= 1 << 7) + (number >= 1 << 14); }

__device__ __forceinline__ void write_varint(u64& address, u32 number) {
  for (; number >= 0x80; number >>= 7) *at<u8>(address++) = static_cast<u8>(number | 0x80);
  *at<u8>(address++) = static_cast<u8>(number);
}

__device__ __forceinline__ u32 read_varint(u64& address, u64 end) {
  u32 number = 0;
  for (u32 shift = 0, byte = 0x80; byte >= 0x80 && address < end; shift += 7) {
    byte = *at<const u8>(address++);
    number |= (byte & 0x7f) << shift % 32;
  }
  return number;
}

// Returns a mask with one bit for each 16-bit value. A bit is set if that value differs between `a` and `b`.
__device__ __forceinline__ u32 changed(u32 a, u32 b) { return ((a ^ b) << 16 != 0) | ((a ^ b) >> 16 != 0) << 1; }
__device__ __forceinline__ u32 changed(uint4 a, uint4 b) {
  return changed(a.x, b.x) | changed(a.y, b.y) << 2 | changed(a.z, b.z) << 4 | changed(a.w, b.w) << 6;
}

// Calls visit(index, zigzag-encoded difference) for each value that changed in a tile.
template <typename Visit>
__device__ __forceinline__ void each_change(u64 before, u64 after, u64 size, u64 tile, Visit visit) {
  constexpr u32 kGroupBytes = 64;
  u32 bytes = part_size(size, tile * kTileBytes, kTileBytes);
  before += tile * kTileBytes;
  after += tile * kTileBytes;
  for (u32 group = 0; group < bytes; group += kGroupBytes) {
    u32 suspects = 0;
    if (bytes - group >= kGroupBytes) {
#pragma unroll
      for (u32 i = 0; i < kGroupBytes; i += sizeof(uint4)) {
        suspects |= changed(*at<const uint4>(before + group + i), *at<const uint4>(after + group + i)) << i / 2;
      }
    } else {
      suspects = (1u << (bytes - group) / 2) - 1;
    }
    for (; suspects; suspects &= suspects - 1) {
      u32 index = group / 2 + __ffs(suspects) - 1;
      auto step = static_cast<short>(*at<const u16>(after + 2 * index) - *at<const u16>(before + 2 * index));
      if (step) visit(index, static_cast<u16>(step * 2 ^ step >> 15));
    }
  }
}

// Computes the size of each tile's delta, as a Measured in the array `tiles`. Launch a thread for each tile.
extern "C" __global__ void __launch_bounds__(kThreads) delta_measure(u64 before, u64 after, u64 size, u64 tiles) {
  u64 tile = thread_index();
  if (tile * kTileBytes >= size) return;
  Measured found{};
  each_change(before, after, size, tile, [&](u32 index, u32 zigzag) {
    if (found.next == 0) found.first = static_cast<u16>(index);
    found.bytes += (found.next ? varint_bytes(index - found.next) : 0) + varint_bytes(zigzag);
    found.next = static_cast<u16>(index + 1);
  });
  *at<Measured>(tiles + tile * sizeof found) = found;
}

// Computes each tile's offset, and stores each chunk's length in the u32 table `lengths`. Launch a thread for each
// chunk.
extern "C" __global__ void __launch_bounds__(kThreads) delta_place(u64 size, u64 tiles, u64 lengths) {
  u64 chunk = thread_index();
  if (chunk * kChunkBytes >= size) return;
  u32 bytes = part_size(size, chunk * kChunkBytes, kChunkBytes);
  Placed place{};
  u64 slot = tiles + chunk * kTilesInChunk * sizeof place;
  for (u32 start = 0; 2 * start < bytes; start += kTileBytes / 2, slot += sizeof place) {
    Measured found = *at<const Measured>(slot);
    *at<Placed>(slot) = place;
    if (found.next == 0) continue;
    place = {place.offset + varint_bytes(start + found.first - place.next) + found.bytes, start + found.next};
  }
  *at<u32>(lengths + chunk * sizeof(u32)) = place.offset;
}

// Writes the delta. Launch a thread for each tile. The values must not have changed since `delta_measure`.
extern "C" __global__ void __launch_bounds__(kThreads)
    delta_write(u64 before, u64 after, u64 size, u64 tiles, u64 starts, u64 delta) {
  u64 tile = thread_index();
  if (tile * kTileBytes >= size) return;
  u64 entry = starts + tile / kTilesInChunk * sizeof(u32);
  u32 begin = *at<const u32>(entry), start = tile % kTilesInChunk * (kTileBytes / 2);
  if (start == 0) {
    u32 length = *at<const u32>(entry + sizeof(u32)) - begin - sizeof(u32);
    for (u32 i = 0; i < sizeof length; i++) *at<u8>(delta + begin + i) = static_cast<u8>(length >> 8 * i);
  }
  Placed place = *at<const Placed>(tiles + tile * sizeof(Placed));
  u64 address = delta + begin + sizeof(u32) + place.offset;
  each_change(before, after, size, tile, [&](u32 index, u32 zigzag) {
    write_varint(address, start + index - place.next);
    write_varint(address, zigzag);
    place.next = start + index + 1;
  });
}

// The sum of `own` over the block's earlier threads. Every thread must call it.
__device__ __forceinline__ u32 sum_before(u32 own) {
  __shared__ u32 all[kThreads];
  all[threadIdx.x] = own;
  __syncthreads();
  u32 sum = 0;
  for (u32 i = 0; i < threadIdx.x; i++) sum += all[i];
  __syncthreads();
  return sum;
}

// Applies a delta. Launch a block for each chunk. Each thread applies the changes that start in its part of the delta.
// A change is two varints, so a thread finds its first change by counting the varints before its part. A malformed
// delta gives wrong values, but only within its chunk.
extern "C" __global__ void __launch_bounds__(kThreads) delta_apply(u64 values, u64 size, u64 starts, u64 delta) {
  u64 chunk = blockIdx.x, entry = starts + chunk * sizeof(u32);
  u64 begin = delta + *at<const u32>(entry) + sizeof(u32), end = delta + *at<const u32>(entry + sizeof(u32));
  u64 from = begin + (end - begin) * threadIdx.x / kThreads, to = begin + (end - begin) * (threadIdx.x + 1) / kThreads;

  u32 varints = 0;
  for (u64 address = from; address < to; address++) varints += *at<const u8>(address) < 0x80;
  varints = sum_before(varints);
  while (from > begin && from < to && (varints % 2 || *at<const u8>(from - 1) >= 0x80)) {
    varints += *at<const u8>(from++) < 0x80;
  }

  u32 passed = 0;
  for (u64 address = from; address < to; read_varint(address, end)) passed += read_varint(address, end) + 1;
  u32 index = sum_before(passed), count = part_size(size, chunk * kChunkBytes, kChunkBytes) / 2;
  for (u64 address = from; address < to; index++) {
    index += read_varint(address, end);
    u32 zigzag = read_varint(address, end);
    if (index >= count) return;
    *at<u16>(values + chunk * kChunkBytes + 2 * index) += static_cast<u16>(zigzag >> 1 ^ (0 - (zigzag & 1)));
  }
}

}  // namespace farbuf::cuda::deltas
