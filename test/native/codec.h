// Tests the codec: that the vector and scalar loops agree, that every bit pattern survives, and that bad blocks fail.
#pragma once

#include <cmath>
#include <random>

#include "check.h"
#include "payload/float_codec.h"

namespace farbuf::test {

constexpr codec::Variant kVariants[] = {codec::Variant::Plain, codec::Variant::Fastest};

struct FloatType {
  size_t width, exponent_bits;
  double least_gain;
};

// bf16, fp32, fp16, fp8 e5m2 and fp8 e4m3. The last number of each is the compression ratio that it must exceed.
constexpr FloatType kFloatTypes[] = {{2, 8, 1.41}, {4, 8, 1.16}, {2, 5, 1.11}, {1, 5, 1.27}, {1, 4, 1.1}};

// Returns `phase` filler bytes, followed by `count` normally distributed floats.
inline Bytes normal_values(size_t count, FloatType type, size_t phase, std::mt19937& random) {
  std::normal_distribution<float> normal(0, 4);
  Bytes bytes(phase, 0xa5);
  for (size_t i = 0; i < count; i++) {
    float value = normal(random);
    uint64_t exponent = std::max(0, std::ilogb(value) + (1 << (type.exponent_bits - 1)) - 1);
    uint64_t sign_and_exponent = uint64_t{value < 0} << type.exponent_bits | exponent;
    uint64_t bits = (sign_and_exponent << 32 | random()) >> (33 + type.exponent_bits - 8 * type.width);
    append(bytes, &bits, type.width);
  }
  return bytes;
}

inline Bytes encoded(const Bytes& input, codec::Variant variant) {
  Bytes out(input.size() + input.size() / 100 + 16);
  out.resize(codec::encode(input, out, variant));
  return out;
}

inline Bytes decoded(const Bytes& blocks, size_t size, codec::Variant variant) {
  Bytes out(size);
  codec::each_block(blocks, size, [&](const auto& block, size_t at) { codec::decode(block, &out[at], variant); });
  return out;
}

// Checks that both codec variants give the same encoding, and decode it exactly. Returns the compression ratio.
inline double round_trip(const Bytes& input) {
  Bytes blocks = encoded(input, codec::Variant::Plain);
  CHECK(encoded(input, codec::Variant::Fastest) == blocks);
  for (auto variant : kVariants) CHECK(decoded(blocks, input.size(), variant) == input);
  return static_cast<double>(input.size()) / static_cast<double>(blocks.size());
}

inline void add_codec_tests(Tests& tests) {
  tests["the codec finds values of every type at any phase"] = [] {
    std::mt19937 random(1);
    for (FloatType type : kFloatTypes) {
      for (size_t phase = 0; phase < type.width; phase++)
        CHECK(round_trip(normal_values(70'001 / type.width, type, phase, random)) > type.least_gain);
      for (size_t count = 1; count < 2600; count += 137) round_trip(normal_values(count, type, count % 4, random));
    }
    CHECK(round_trip(Bytes(1 << 20)) > 1000);
  };
  tests["the codec keeps every bit pattern, NaNs and denormals included"] = [] {
    constexpr size_t kApart = 16;
    std::mt19937 random(2);
    for (FloatType type : kFloatTypes) {
      size_t top = std::min<size_t>(type.width, 2), patterns = 1 << 8 * top;
      Bytes usual = normal_values(kApart << 8, type, 0, random), bytes;
      while (bytes.size() < patterns * kApart * type.width) append(bytes, usual.data(), usual.size());
      // An odd step visits every bit pattern, and mixes their order so that no block consists only of outliers.
      for (size_t i = 0, pattern = 0; i < patterns; i++, pattern += 40'503)
        std::memcpy(&bytes[(i * kApart + 1) * type.width - top], &pattern, top);
      CHECK(round_trip(bytes) > 1.04);
    }
  };
  tests["the codec stores random bytes raw, and gives up when they do not fit"] = [] {
    std::mt19937 random(3);
    Bytes bytes(1 << 18), out(bytes.size());
    for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random());
    CHECK(round_trip(bytes) > 0.999);
    CHECK(codec::encode(bytes, out) == 0 && codec::estimate_saving(std::span(bytes).first(codec::kBlockBytes)) == 0);
  };
  tests["the codec refuses spoiled blocks, and stays within its buffers"] = [] {
    std::mt19937 random(4);
    for (FloatType type : kFloatTypes) {
      Bytes input = normal_values(2500, type, 1, random), blocks = encoded(input, codec::Variant::Fastest);
      int refused = 0;
      for (int round = 0; round < 600; round++) {
        Bytes spoiled = blocks;
        spoiled[random() % (round % 3 ? spoiled.size() : 12)] = static_cast<uint8_t>(random());
        if (round % 7 == 0) spoiled.resize(random() % spoiled.size());
        spoiled.shrink_to_fit();
        refused += attempt([&] { decoded(spoiled, input.size(), kVariants[round % 2]); }).code == Code::Protocol;
      }
      CHECK(refused > 180);
    }
  };
}

}  // namespace farbuf::test
