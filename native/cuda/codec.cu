// The float codec on the GPU, with one CUDA thread block per block of data. Encoding gathers from a layout's pieces,
// and decoding scatters to them. After a change here, run `node scripts/ptx.mjs` and commit codec.ptx.
// Tests also compile this file for the CPU: use no warp intrinsics, and reach global memory only through `at`.
#include "codec_tile.h"

namespace farbuf::cuda {

using namespace codec;

// A block with more escape codes than this would barely shrink, so it is stored raw.
constexpr u32 kMostEscapes = 8192;

// The range of a block's 32-value groups that the current thread handles.
struct OwnGroups {
  u32 first, end;

  __device__ explicit OwnGroups(const BlockHeader& header) {
    u32 each = kTileBytesPerThread / (kGroupValues * header.format.width);
    first = threadIdx.x * each;
    end = smaller(first + each, groups_in(header));
  }
};

__device__ __forceinline__ u64 group_at(u64 block, Format format, u32 group) {
  return block + sizeof(BlockHeader) + group * group_bytes(format);
}

__device__ __forceinline__ u32 value_at(Format format, u32 group, u32 index) {
  return format.phase + (group * kGroupValues + index) * format.width;
}

// Returns a bit for each value in a group. The bit is set if the value's exponent code is the escape code.
__device__ __forceinline__ u32 escaped_in(u64 block, Format format, u32 group) {
  u64 codes = group_at(block, format, group) + planes_offset(format);
  return *at<u32>(codes) & *at<u32>(codes + 4) & *at<u32>(codes + 8);
}

// Returns the decoded offset of a block's nth edge byte. Edge bytes are those before the first group or after the last.
__device__ __forceinline__ u32 edge_at(const BlockHeader& header, u32 n) {
  return n < header.format.phase ? n : n - header.format.phase + values_end(header);
}

struct Encoder {
  Tile tile;
  u32 counts[kCandidates][256];
  u32 best, has_data;
  u32 sums[kBlockThreads];
  u32 nibbles[kMostEscapes / 8];
};

// Chooses the block's float format and base exponent. For each candidate format, every thread first adds one value to a
// histogram of exponents, and then estimates the bits that one of the 256 possible bases would save.
__device__ __forceinline__ BlockHeader choose_model(Encoder& shared, u32 size) {
  static_assert(kSamples == kBlockThreads && kBlockThreads == 256);
  u32 thread = threadIdx.x;
  BlockHeader header{shared.has_data ? Kind::Raw : Kind::Zeros, {}, 0, 0, static_cast<u16>(size), 0, 0};
  if (!shared.has_data || size < kSmallestCoded) return header;
#pragma unroll
  for (u32 index = 0; index < kCandidates; index++) {
    Format format = candidate(index);
    u32 value = shared.tile.value(format.phase + thread * sample_step(size, format));
    atomicAdd(&shared.counts[index][exponent_in(value, format)], 1);
  }
  __syncthreads();
  u32 best = 0;
#pragma unroll
  for (u32 index = 0; index < kCandidates; index++) {
    u32 coded = 0;
    for (u32 code = 0; code < kEscape; code++) coded += shared.counts[index][(thread + code) % 256];
    u32 ranked = bits_saved(candidate(index), coded) << 16 | index << 8 | thread;
    best = ranked > best ? ranked : best;
  }
  if (best >> 16) atomicMax(&shared.best, best);
  __syncthreads();
  if (shared.best == 0) return header;
  return {Kind::Floats, candidate(shared.best >> 8 & 255), static_cast<u8>(shared.best), 0, header.size, 0, 0};
}

// Encodes one group. Returns its number of escapes in the low 16 bits, and its number of outliers in the high 16.
__device__ __forceinline__ u32 encode_group(Tile& tile, const BlockHeader& header, u64 slot, u32 group) {
  Format format = header.format;
  u64 to = group_at(slot, format, group);
  u32 bits[kMostPlanes] = {}, found = 0;
#pragma unroll 1
  for (u32 first = 0; first < kGroupValues; first += 4) {
    u32 others[4];
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
      u32 value = tile.value(value_at(format, group, first + i)), exponent = exponent_in(value, format);
      others[i] = others_in(value, format);
      u32 code = code_of(exponent, header.base), packed = code | others[i] >> 8 * whole_bytes(format) << kCodeBits;
      if (code == kEscape) found += nibble_of(exponent, header.base) == kOutlier ? 0x10001 : 1;
#pragma unroll
      for (u32 plane = 0; plane < kMostPlanes; plane++) bits[plane] |= (packed >> plane & 1) << (first + i);
    }
#pragma unroll 1
    for (u32 byte = 0; byte < whole_bytes(format); byte++) {
      u32 word = 0;
      for (u32 i = 0; i < 4; i++) word |= (others[i] >> 8 * byte & 255) << 8 * i;
      *at<u32>(to + byte * kGroupValues + first) = word;
    }
  }
#pragma unroll
  for (u32 plane = 0; plane < kMostPlanes; plane++) {
    if (plane < planes(format)) *at<u32>(to + planes_offset(format) + 4 * plane) = bits[plane];
  }
  return found;
}

// Returns false if the block would not shrink.
__device__ __forceinline__ bool encode_floats(Encoder& shared, BlockHeader& header, u64 slot) {
  OwnGroups own(header);
  u32 found = 0;
  for (u32 group = own.first; group < own.end; group++) found += encode_group(shared.tile, header, slot, group);
  Sums sums = sum_over_threads(shared.sums, found);
  header.escapes = static_cast<u16>(sums.total), header.outliers = static_cast<u16>(sums.total >> 16);
  Sections parts = sections_of(header);
  if (header.escapes > kMostEscapes || parts.end > header.size) return false;

  u32 escape = sums.before & 0xffff, outlier = parts.outliers + (sums.before >> 16);
  for (u32 group = own.first; group < own.end; group++) {
    for (u32 left = escaped_in(slot, header.format, group); left; left &= left - 1, escape++) {
      u32 exponent = exponent_in(shared.tile.value(value_at(header.format, group, __ffs(left) - 1)), header.format);
      u32 nibble = nibble_of(exponent, header.base);
      atomicOr(&shared.nibbles[escape / 8], nibble << escape % 8 * 4);
      if (nibble == kOutlier) *at<u8>(slot + outlier++) = static_cast<u8>(exponent);
    }
  }
  __syncthreads();
  for (u32 word = threadIdx.x; parts.nibbles + 4 * word < parts.outliers; word += kBlockThreads)
    *at<u32>(slot + parts.nibbles + 4 * word) = shared.nibbles[word];
  if (u32 edge = parts.edges + threadIdx.x; edge < parts.end)
    *at<u8>(slot + edge) = edge < parts.padding ? shared.tile.byte(edge_at(header, threadIdx.x)) : 0;
  return true;
}

extern "C" __global__ void __launch_bounds__(kBlockThreads) farbuf_encode(EncodeArguments job) {
  __shared__ Encoder shared;
  u32 thread = threadIdx.x, position = blockIdx.x * kBlockBytes, size = smaller(kBlockBytes, job.length - position);
  u64 slot = job.slots + blockIdx.x * kSlotBytes;
  for (u32 index = 0; index < kCandidates; index++) shared.counts[index][thread] = 0;
  for (u32 word = thread; word < kMostEscapes / 8; word += kBlockThreads) shared.nibbles[word] = 0;
  // Zero the tile's last word too. Otherwise a raw block's padding could leak another kernel's data from shared memory.
  if (thread == 0) shared.best = shared.has_data = shared.tile.word(size / 4) = 0;
  __syncthreads();
  if (shared.tile.gather(job.from, position, size)) atomicOr(&shared.has_data, 1);
  __syncthreads();

  BlockHeader header = choose_model(shared, size);
  if (header.kind == Kind::Floats && !encode_floats(shared, header, slot))
    header = {Kind::Raw, {}, 0, 0, header.size, 0, 0};
  for (u32 word = thread; header.kind == Kind::Raw && 4 * word < size; word += kBlockThreads)
    *at<u32>(slot + sizeof header + 4 * word) = shared.tile.word(word);
  if (thread != 0) return;
  *at<BlockHeader>(slot) = header;
  *at<u32>(job.sizes + 4 * blockIdx.x) = encoded_size(header);
}

extern "C" __global__ void __launch_bounds__(kBlockThreads) farbuf_join(JoinArguments job) {
  u32 before = 0, total = 0, block = blockIdx.x;
  for (u32 other = 0, count = gridDim.x; other < count; other++) {
    u32 size = *at<const u32>(job.sizes + 4 * other);
    before += other < block ? size : 0;
    total += size;
  }
  if (block == 0 && threadIdx.x == 0) *at<u32>(job.total) = total;
  if (total > job.room) return;
  // Each warp writes whole 128-byte lines, which is what PCIe carries best.
  u32 size = *at<const u32>(job.sizes + 4 * block), skew = before % 128;
  for (u32 offset = 4 * threadIdx.x; offset < skew + size; offset += 4 * kBlockThreads) {
    if (offset < skew) continue;
    *at<u32>(job.to + before + offset - skew) = *at<const u32>(job.slots + block * kSlotBytes + offset - skew);
  }
}

struct Decoder {
  Tile tile;
  u32 escapes[kBlockThreads], outliers[kBlockThreads];
};

// A thread's read position in a block's escape nibbles and outlier bytes.
struct Escapes {
  u64 nibbles;
  u32 next;
  u64 outlier;

  __device__ u32 nibble(u32 index) const { return *at<const u8>(nibbles + index / 2) >> index % 2 * 4 & 15; }
  __device__ u32 take(u32 base) {
    u32 taken = nibble(next++);
    return taken == kOutlier ? *at<const u8>(outlier++) : exponent_of(taken, base);
  }
};

__device__ __forceinline__ void decode_group(Tile& tile, const BlockHeader& header, u64 block, u32 group,
                                             Escapes& escapes) {
  Format format = header.format;
  u64 from = group_at(block, format, group);
  u32 bits[kMostPlanes];
#pragma unroll
  for (u32 plane = 0; plane < kMostPlanes; plane++)
    bits[plane] = plane < planes(format) ? *at<const u32>(from + planes_offset(format) + 4 * plane) : 0;
#pragma unroll 1
  for (u32 first = 0; first < kGroupValues; first += 4) {
    u32 words[3];
#pragma unroll
    for (u32 byte = 0; byte < 3; byte++)
      words[byte] = byte < whole_bytes(format) ? *at<const u32>(from + byte * kGroupValues + first) : 0;
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
      u32 packed = 0;
      for (u32 plane = 0; plane < kMostPlanes; plane++) packed |= (bits[plane] >> (first + i) & 1) << plane;
      u32 code = packed & kEscape, others = packed >> kCodeBits << 8 * whole_bytes(format);
      for (u32 byte = 0; byte < 3; byte++) others |= (words[byte] >> 8 * i & 255) << 8 * byte;
      u32 value = value_of(code == kEscape ? escapes.take(header.base) : header.base + code, others, format);
#pragma unroll
      for (u32 byte = 0; byte < 4; byte++) {
        if (byte < format.width) tile.byte(value_at(format, group, first + i) + byte) = value >> 8 * byte;
      }
    }
  }
}

// Returns false if the block's counts of escapes or outliers differ from those in its header.
__device__ __forceinline__ bool decode_floats(Decoder& shared, const BlockHeader& header, u64 block) {
  OwnGroups own(header);
  Sections parts = sections_of(header);
  u32 escaped = 0, outlying = 0;
  for (u32 group = own.first; group < own.end; group++) escaped += __popc(escaped_in(block, header.format, group));
  Sums nibbles = sum_over_threads(shared.escapes, escaped);
  if (nibbles.total != header.escapes) return false;
  Escapes escapes{block + parts.nibbles, nibbles.before, block + parts.outliers};
  for (u32 i = 0; i < escaped; i++) outlying += escapes.nibble(escapes.next + i) == kOutlier;
  Sums outliers = sum_over_threads(shared.outliers, outlying);
  if (outliers.total != header.outliers) return false;

  escapes.outlier += outliers.before;
  for (u32 group = own.first; group < own.end; group++) decode_group(shared.tile, header, block, group, escapes);
  if (u32 edge = parts.edges + threadIdx.x; edge < parts.padding)
    shared.tile.byte(edge_at(header, threadIdx.x)) = *at<const u8>(block + edge);
  return true;
}

extern "C" __global__ void __launch_bounds__(kBlockThreads) farbuf_decode(DecodeArguments job) {
  __shared__ Decoder shared;
  BlockPlace place = *at<const BlockPlace>(job.places + blockIdx.x * sizeof(BlockPlace));
  u64 block = job.blocks + place.offset;
  BlockHeader header = *at<const BlockHeader>(block);
  if (header.kind != Kind::Floats) {
    for (u32 word = threadIdx.x; 4 * word < header.size; word += kBlockThreads)
      shared.tile.word(word) = header.kind == Kind::Raw ? *at<const u32>(block + sizeof header + 4 * word) : 0;
  } else if (!decode_floats(shared, header, block)) {
    if (threadIdx.x == 0) *at<u32>(job.malformed) = 1;
    return;
  }
  __syncthreads();
  shared.tile.scatter(job.to, place.position, header.size);
}

}  // namespace farbuf::cuda
