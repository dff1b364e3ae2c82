#include "base/bulk_copy.h"

#include <cstring>

#if defined(__x86_64__)
#include <emmintrin.h>

void farbuf::copy_past_caches(uint8_t* to, const uint8_t* from, size_t size) {
  constexpr size_t kLine = 64, kShortest = 16 << 10;
  if (size < kShortest) return void(std::memcpy(to, from, size));
  size_t done = -reinterpret_cast<uintptr_t>(to) % kLine;
  std::memcpy(to, from, done);
  for (; size - done >= kLine; done += kLine) {
    auto* source = reinterpret_cast<const __m128i*>(from + done);
    auto* target = reinterpret_cast<__m128i*>(to + done);
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) _mm_stream_si128(target + i, _mm_loadu_si128(source + i));
  }
  _mm_sfence();
  std::memcpy(to + done, from + done, size - done);
}
#else
// Arm cores detect streaming writes by themselves, so plain memcpy is enough.
void farbuf::copy_past_caches(uint8_t* to, const uint8_t* from, size_t size) { std::memcpy(to, from, size); }
#endif
