// After a change here, run `node scripts/ptx.mjs` and commit kernels.ptx.
// Tests also compile this file for the CPU and run its threads one by one: use no shared memory and no warp
// intrinsics, and reach memory only through `at`.
#include "locate.h"

namespace farbuf::cuda {

// Issues a batch of loads before the first store, so that their latencies overlap.
template <typename Word>
__device__ __forceinline__ void copy_words(u64 from, u64 to, u32 bytes, u32 lane, u32 lanes) {
  constexpr u32 kBatch = kCopyBytesPerThread / sizeof(uint4);
  u32 step = lanes * sizeof(Word);
  for (u32 first = lane * sizeof(Word); first < bytes; first += kBatch * step) {
    Word held[kBatch] = {};
#pragma unroll
    for (u32 i = 0; i < kBatch; i++) {
      if (first + i * step < bytes) held[i] = *at<const Word>(from + first + i * step);
    }
#pragma unroll
    for (u32 i = 0; i < kBatch; i++) {
      if (first + i * step < bytes) *at<Word>(to + first + i * step) = held[i];
    }
  }
}

// `from` and `to` must have the same alignment modulo the word size.
template <typename Word>
__device__ __forceinline__ void copy_aligned(u64 from, u64 to, u32 bytes, u32 lane, u32 lanes) {
  u32 head = smaller(bytes, (0 - from) % sizeof(Word));
  u32 body = (bytes - head) / sizeof(Word) * sizeof(Word);
  copy_words<Word>(from + head, to + head, body, lane, lanes);
#pragma unroll 1
  for (u32 i = lane; i < bytes - body; i += lanes) {
    u32 edge = i < head ? i : i + body;
    *at<unsigned char>(to + edge) = *at<const unsigned char>(from + edge);
  }
}

// Each group of `lanes` threads copies one tile: a range of consecutive bytes of the view, which may span several
// pieces.
extern "C" __global__ void __launch_bounds__(kBlockThreads) farbuf_copy(CopyArguments job) {
  u32 thread = blockIdx.x * blockDim.x + threadIdx.x;
  u32 lane = thread & (job.lanes - 1);
  u32 position = (thread - lane) * kCopyBytesPerThread;
  u32 end = smaller(position + job.lanes * kCopyBytesPerThread, job.length);
  while (position < end) {
    Extent from = locate(job.from, position), to = locate(job.to, position);
    u32 bytes = smaller(smaller(from.length, to.length), end - position);
    u64 skew = from.address ^ to.address;
    if (skew % sizeof(uint4) == 0) {
      copy_aligned<uint4>(from.address, to.address, bytes, lane, job.lanes);
    } else if (skew % sizeof(u32) == 0) {
      copy_aligned<u32>(from.address, to.address, bytes, lane, job.lanes);
    } else {
      copy_words<unsigned char>(from.address, to.address, bytes, lane, job.lanes);
    }
    position += bytes;
  }
}

// CRC32C works on polynomials over GF(2), with x^0 in the top bit.
constexpr u32 kPolynomial = 0x82f63b78u;

__device__ constexpr u32 times_x(u32 value) { return (value >> 1) ^ (value & 1 ? kPolynomial : 0); }

__device__ constexpr u32 x_to_the(u32 exponent) {
  u32 power = 0x80000000u;
  while (exponent-- > 0) power = times_x(power);
  return power;
}

template <u32 kBits>
__device__ __forceinline__ u32 absorb(u32 crc, u32 data) {
  crc ^= data;
#pragma unroll
  for (u32 bit = 0; bit < kBits; bit++) crc = times_x(crc);
  return crc;
}

__device__ constexpr u32 multiply(u32 a, u32 b) {
  u32 product = 0;
  for (; a; a <<= 1, b = times_x(b)) product ^= a >> 31 ? b : 0;
  return product;
}

// Returns `crc` extended by `bytes` zero bytes.
__device__ __forceinline__ u32 advance(u32 crc, u32 bytes) {
  for (u32 power = 0x80000000u >> 8; bytes; bytes >>= 1, power = multiply(power, power)) {
    if (bytes & 1) crc = multiply(crc, power);
  }
  return crc;
}

__device__ __forceinline__ u32 absorb_extent(u32 crc, u64 address, u32 bytes) {
  for (u64 end = address + bytes; address < end;) {
    if (address % sizeof(uint4) || end - address < sizeof(uint4)) {
      crc = absorb<8>(crc, *at<const unsigned char>(address++));
      continue;
    }
    uint4 words = *at<const uint4>(address);
    crc = absorb<32>(absorb<32>(absorb<32>(absorb<32>(crc, words.x), words.y), words.z), words.w);
    address += sizeof(uint4);
  }
  return crc;
}

// Like `advance`, but faster, since the number of bytes is known at compile time.
template <u32 kBytes>
__device__ __forceinline__ u32 advance_by(u32 crc) {
  constexpr u32 kPower = x_to_the(8 * kBytes);
  u32 product = 0;
#pragma unroll
  for (u32 bit = 0, term = kPower; bit < 32; bit++, term = times_x(term)) product ^= crc << bit >> 31 ? term : 0;
  return product;
}

// One step of polynomial long division. `ring` holds the last 32 quotient words, and `row` is the current index in it.
// Returns the XOR of some of those words. The word N places before `row` is included if bit N - 1 of kPolynomial is set
// and N is at least `nearest`.
__device__ __forceinline__ u32 feedback(const u32 (&ring)[32], u32 row, u32 nearest) {
  u32 sum = 0;
#pragma unroll
  for (u32 distance = 1; distance <= 32; distance++) {
    if (distance >= nearest && kPolynomial >> (distance - 1) & 1) sum ^= ring[(row + 32 - distance) % 32];
  }
  return sum;
}

constexpr u32 kRowBytes = 32 * sizeof(u32);

// A row is kRowBytes bytes. Multiplying a CRC by `of[row]` extends the CRC by (31 - row) rows of zeros.
struct RowPowers {
  u32 of[32] = {};
  __device__ constexpr RowPowers() {
    u32 step = x_to_the(8 * kRowBytes), power = x_to_the(0);
    for (u32 row = 32; row-- > 0; power = multiply(power, step)) of[row] = power;
  }
};

// Multiplies each words[row] by RowPowers::of[row], and sums the products. All 32 products are computed together, one
// bit of the powers at a time, so that the work is mostly XORs.
__device__ __forceinline__ u32 join_rows(const u32 (&words)[32]) {
  constexpr RowPowers kPowers;
  u32 sum = 0;
#pragma unroll
  for (u32 bit = 0; bit < 32; bit++) {
    sum = times_x(sum);
#pragma unroll
    for (u32 row = 0; row < 32; row++) sum ^= kPowers.of[row] >> bit & 1 ? words[row] : 0;
  }
  return sum;
}

// Treats a contiguous block as rows of 32 words, and returns one column's contribution to its CRC.
//
// Let P be the CRC polynomial. A column's words are 1024 bits apart, so they form a polynomial in x^1024. Over GF(2),
// P(x^1024) is a multiple of P(x), so dividing the column by P(x^1024) and keeping the remainder preserves its CRC.
// That division takes only XORs of whole words. Only the remainder's 32 words need multiplying.
__device__ __forceinline__ u32 absorb_column(u32 inversion, u64 block, u32 column) {
  u64 address = block + column * sizeof(u32);
  u32 ring[32] = {}, words[32];
#pragma unroll 1
  for (u32 rounds = kChecksumBlock / kRowBytes / 32;; address += 32 * kRowBytes) {
#pragma unroll
    for (u32 row = 0; row < 32; row++) words[row] = *at<const u32>(address + row * kRowBytes);
    words[0] ^= inversion;
    inversion = 0;
    if (--rounds == 0) break;
#pragma unroll
    for (u32 row = 0; row < 32; row++) ring[row] = words[row] ^ feedback(ring, row, 1);
  }
  u32 remainder[32];
#pragma unroll
  for (u32 row = 0; row < 32; row++) remainder[row] = words[row] ^ feedback(ring, row, row + 1);
  u32 crc = join_rows(remainder);

  u32 following = 31 - column;
  if (following & 16) crc = advance_by<64>(crc);
  if (following & 8) crc = advance_by<32>(crc);
  if (following & 4) crc = advance_by<16>(crc);
  if (following & 2) crc = advance_by<8>(crc);
  if (following & 1) crc = advance_by<4>(crc);
  return advance_by<4>(crc);
}

// A CRC is linear: a block's CRC is the XOR of its chunks' CRCs, each extended with zeros to the end of the block.
extern "C" __global__ void __launch_bounds__(kBlockThreads) farbuf_checksum(ChecksumArguments job) {
  u32 chunk = job.offset / kChecksumBytesPerThread + blockIdx.x * blockDim.x + threadIdx.x;
  u32 position = chunk * kChecksumBytesPerThread;
  u32 end = smaller(position + kChecksumBytesPerThread, job.offset + job.length);
  if (position < job.offset) position = job.offset;
  if (position >= end) return;

  u32 block = position / kChecksumBlock;
  u32 inversion = position % kChecksumBlock == 0 ? ~0u : 0;  // CRC32C's initial and final XOR, once per block
  u32* sum = at<u32>(job.sums + block * sizeof(u32));
  if (u32 start = block * kChecksumBlock; start >= job.offset) {
    Extent whole = locate(job.span, start - job.offset);
    if (whole.length >= kChecksumBlock && whole.address % sizeof(u32) == 0) {
      static_assert(kChecksumBlock / kChecksumBytesPerThread == 32, "a block has a thread for each column");
      atomicXor(sum, absorb_column(inversion, whole.address, chunk % 32) ^ inversion);
      return;
    }
  }
  u32 crc = inversion;
  while (position < end) {
    Extent extent = locate(job.span, position - job.offset);
    u32 bytes = smaller(extent.length, end - position);
    crc = absorb_extent(crc, extent.address, bytes);
    position += bytes;
  }
  u32 following = smaller((block + 1) * kChecksumBlock, job.total) - end;
  atomicXor(sum, advance(crc, following) ^ inversion);
}

}  // namespace farbuf::cuda
