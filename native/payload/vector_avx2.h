// The vector operations of groups_vector.cc, for x86-64. vector_neon.h has the same for arm64.
#pragma once

#include <immintrin.h>

#include <cstdint>

namespace farbuf::codec {

using Vector = uint8_t __attribute__((vector_size(32)));
// One bit for each byte of a Vector.
using Mask = uint32_t;

inline __m256i as_native(Vector bytes) { return reinterpret_cast<__m256i>(bytes); }
inline Vector as_vector(__m256i bytes) { return reinterpret_cast<Vector>(bytes); }

inline Vector smaller(Vector a, Vector b) { return as_vector(_mm256_min_epu8(as_native(a), as_native(b))); }

// In each byte, moves the lowest bit to the highest position and clears the other bits.
inline Vector shift_to_top(Vector bytes) { return as_vector(_mm256_slli_epi16(as_native(bytes), 7)) & 0x80; }

// De-interleaves two vectors: `a` gets the even bytes of both, and `b` the odd bytes.
inline void unzip(Vector& a, Vector& b) {
  auto order = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15));
  __m256i first = _mm256_shuffle_epi8(as_native(a), order), second = _mm256_shuffle_epi8(as_native(b), order);
  a = as_vector(_mm256_permute4x64_epi64(_mm256_unpacklo_epi64(first, second), 0xd8));
  b = as_vector(_mm256_permute4x64_epi64(_mm256_unpackhi_epi64(first, second), 0xd8));
}

inline void zip(Vector& a, Vector& b) {
  __m256i even = _mm256_permute4x64_epi64(as_native(a), 0xd8), odd = _mm256_permute4x64_epi64(as_native(b), 0xd8);
  a = as_vector(_mm256_unpacklo_epi8(even, odd));
  b = as_vector(_mm256_unpackhi_epi8(even, odd));
}

// Returns bit number `bit` of every byte, as a mask.
inline Mask bit_plane(Vector bytes, unsigned bit) {
  return static_cast<Mask>(_mm256_movemask_epi8(_mm256_slli_epi16(as_native(bytes), static_cast<int>(7 - bit))));
}

// Returns 0xff in each byte whose bit is set in `mask`, and 0 in the others.
inline Vector spread(Mask mask) {
  auto byte_of_lane = _mm256_setr_epi64x(0, 0x0101010101010101, 0x0202020202020202, 0x0303030303030303);
  auto bit_of_lane = _mm256_set1_epi64x(static_cast<int64_t>(0x8040201008040201));
  __m256i bytes = _mm256_shuffle_epi8(_mm256_set1_epi32(static_cast<int>(mask)), byte_of_lane);
  return as_vector(_mm256_cmpeq_epi8(bytes & bit_of_lane, bit_of_lane));
}

// Sets to[i] = from[byte i of `order`], for i from 0 to 7.
inline void shuffle_eight(const uint8_t* from, uint64_t order, uint8_t* to) {
  _mm_storeu_si64(to, _mm_shuffle_epi8(_mm_loadu_si64(from), _mm_cvtsi64_si128(static_cast<int64_t>(order))));
}

// Replaces the bytes that `mask` selects with consecutive bytes of `from`. `selected` must equal spread(mask).
inline Vector fill_selected(Vector bytes, Vector selected, Mask mask, const uint8_t* from) {
  // A prefix sum in each 16-byte half. Each byte becomes -n, where n counts the selected bytes at or before it.
  __m256i counts = as_native(selected);
  counts = _mm256_add_epi8(counts, _mm256_slli_si256(counts, 1));
  counts = _mm256_add_epi8(counts, _mm256_slli_si256(counts, 2));
  counts = _mm256_add_epi8(counts, _mm256_slli_si256(counts, 4));
  counts = _mm256_add_epi8(counts, _mm256_slli_si256(counts, 8));
  auto half = [](const uint8_t* first) { return _mm_loadu_si128(reinterpret_cast<const __m128i*>(first)); };
  __m256i sources = _mm256_setr_m128i(half(from), half(from + __builtin_popcount(mask & 0xffff)));
  return as_vector(_mm256_blendv_epi8(as_native(bytes), _mm256_shuffle_epi8(sources, ~counts), as_native(selected)));
}

}  // namespace farbuf::codec
