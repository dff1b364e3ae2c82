// The codec's inner loops. The build compiles exponents.cc three times: without vector instructions, with the baseline
// ones (SSE2 or NEON), and with AVX2.
#pragma once

#include <cstddef>
#include <cstdint>

namespace farbuf::codec {

constexpr uint8_t kEscape = 7;

// `count` values of `width` bytes, a multiple of 64. The exponent follows the sign in each value's last two bytes.
struct Loops {
  // Leaves the sign and the rest of those two bytes in `rest`, and any bytes before them in `low`.
  void (*split)(const uint8_t* values, size_t count, size_t width, uint8_t* exponents, uint8_t* rest, uint8_t* low);
  void (*join)(uint8_t* values, size_t count, size_t width, const uint8_t* exponents, const uint8_t* rest,
               const uint8_t* low);
  // Both set a byte of `escaped` to 1 for each exponent that has no code.
  void (*pack)(const uint8_t* exponents, size_t count, uint8_t base, uint8_t* codes, uint8_t* escaped);
  void (*unpack)(uint8_t* exponents, size_t count, uint8_t base, const uint8_t* codes, uint8_t* escaped);
};

extern const Loops kPlainLoops, kVectorLoops, kWideLoops;

}  // namespace farbuf::codec
