#include "payload/exponents.h"

namespace farbuf::codec {
namespace {

using Word = uint16_t __attribute__((aligned(1), may_alias));

template <size_t kWords>
void split_words(const Word* __restrict values, size_t count, uint8_t* __restrict exponents, uint8_t* __restrict rest,
                 Word* __restrict low) {
  for (size_t i = 0; i < count; i++) {
    uint16_t top = values[i * kWords + kWords - 1];
    exponents[i] = static_cast<uint8_t>(top >> 7);
    rest[i] = static_cast<uint8_t>(top << 1 | top >> 15);
    if constexpr (kWords == 2) low[i] = values[2 * i];
  }
}

template <size_t kWords>
void join_words(Word* __restrict values, size_t count, const uint8_t* __restrict exponents,
                const uint8_t* __restrict rest, const Word* __restrict low) {
  for (size_t i = 0; i < count; i++) {
    values[i * kWords + kWords - 1] = static_cast<uint16_t>(exponents[i] << 7 | rest[i] >> 1 | rest[i] << 15);
    if constexpr (kWords == 2) values[2 * i] = low[i];
  }
}

void split(const uint8_t* values, size_t count, size_t width, uint8_t* exponents, uint8_t* rest, uint8_t* low) {
  (width == 2 ? split_words<1> : split_words<2>)(reinterpret_cast<const Word*>(values), count, exponents, rest,
                                                 reinterpret_cast<Word*>(low));
}

void join(uint8_t* values, size_t count, size_t width, const uint8_t* exponents, const uint8_t* rest,
          const uint8_t* low) {
  (width == 2 ? join_words<1> : join_words<2>)(reinterpret_cast<Word*>(values), count, exponents, rest,
                                               reinterpret_cast<const Word*>(low));
}

// The codes are three planes of count / 8 bytes. Bit k of byte i in plane b is bit b of code k * count / 8 + i, so that
// neighbouring codes go through the same steps.
void pack(const uint8_t* __restrict exponents, size_t count, uint8_t base, uint8_t* __restrict codes,
          uint8_t* __restrict escaped) {
  for (size_t i = 0; i < count; i++) escaped[i] = static_cast<uint8_t>(exponents[i] - base) >= kEscape;
  size_t plane = count / 8;
  for (size_t i = 0; i < plane; i++) {
    uint8_t bits[3] = {};
#pragma GCC unroll 8
    for (size_t k = 0; k < 8; k++) {
      auto offset = static_cast<uint8_t>(exponents[k * plane + i] - base);
      uint8_t code = offset < kEscape ? offset : kEscape, bit = static_cast<uint8_t>(1 << k);
      bits[0] |= code & 1 ? bit : 0;
      bits[1] |= code & 2 ? bit : 0;
      bits[2] |= code & 4 ? bit : 0;
    }
    codes[i] = bits[0];
    codes[plane + i] = bits[1];
    codes[2 * plane + i] = bits[2];
  }
}

void unpack(uint8_t* __restrict exponents, size_t count, uint8_t base, const uint8_t* __restrict codes,
            uint8_t* __restrict escaped) {
  size_t plane = count / 8;
  for (size_t k = 0; k < 8; k++, exponents += plane, escaped += plane) {
    auto bit = static_cast<uint8_t>(1 << k);
    for (size_t i = 0; i < plane; i++) {
      auto weigh = [&](size_t b) {
        return static_cast<uint8_t>(static_cast<uint8_t>(codes[b * plane + i] & bit) ? 1 << b : 0);
      };
      auto code = static_cast<uint8_t>(weigh(0) | weigh(1) | weigh(2));
      exponents[i] = static_cast<uint8_t>(base + code);
      escaped[i] = code == kEscape;
    }
  }
}

}  // namespace

const Loops FARBUF_LOOPS{split, join, pack, unpack};

}  // namespace farbuf::codec
