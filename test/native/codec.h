// The codec: every variant against the others, on every bit pattern, and on spoiled blocks.
#pragma once

#include <random>

#include "check.h"
#include "payload/float_codec.h"

namespace farbuf::test {

constexpr codec::Variant kVariants[] = {codec::Variant::Plain, codec::Variant::Vector, codec::Variant::Widest};

// The top `width` bytes of normally distributed floats, after `phase` other bytes.
inline Bytes normal_values(size_t count, size_t width, size_t phase, std::mt19937& random) {
  std::normal_distribution<float> normal(0, 0.02f);
  Bytes bytes(phase, 0xa5);
  for (size_t i = 0; i < count; i++) {
    float value = normal(random);
    append(bytes, reinterpret_cast<uint8_t*>(&value) + 4 - width, width);
  }
  return bytes;
}

inline Bytes decoded(const Bytes& encoded, size_t size, codec::Variant variant) {
  Bytes out(size);
  Reader blocks(encoded);
  for (size_t done = 0; done < size;) done += codec::decode_block(blocks, std::span(out).subspan(done), variant);
  return out;
}

// Returns the gain.
inline double round_trip(const Bytes& input) {
  Bytes reference;
  codec::encode(input, reference, codec::Variant::Plain);
  for (auto variant : kVariants) {
    Bytes encoded;
    codec::encode(input, encoded, variant);
    CHECK(encoded == reference);
    CHECK(decoded(encoded, input.size(), variant) == input);
  }
  return static_cast<double>(input.size()) / static_cast<double>(reference.size());
}

inline void add_codec_tests(Tests& tests) {
  tests["the codec finds values of either width at any phase"] = [] {
    std::mt19937 random(1);
    for (size_t phase = 0; phase < 4; phase++) {
      CHECK(round_trip(normal_values(70'001, 2, phase, random)) > 1.38);
      CHECK(round_trip(normal_values(35'001, 4, phase, random)) > 1.15);
    }
    for (size_t count = 1; count < 3000; count += 37) round_trip(normal_values(count, 2, count % 4, random));
    CHECK(round_trip(Bytes(1 << 20)) > 1000);
  };
  tests["the codec keeps every bit pattern, NaNs and denormals included"] = [] {
    std::mt19937 random(2);
    for (size_t width : {2, 4}) {
      Bytes bytes = normal_values(8 << 16, width, 0, random);
      for (uint32_t pattern = 0; pattern < 1 << 16; pattern++)
        std::memcpy(&bytes[(pattern * 8 + 1) * width - 2], &pattern, 2);
      CHECK(round_trip(bytes) > 1.1);
    }
  };
  tests["the codec stores random bytes raw"] = [] {
    std::mt19937 random(3);
    Bytes bytes(1 << 18);
    for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random());
    CHECK(round_trip(bytes) > 0.999);
  };
  tests["the codec refuses spoiled blocks, and stays within its buffers"] = [] {
    std::mt19937 random(4);
    Bytes input = normal_values(3000, 2, 1, random), encoded;
    codec::encode(input, encoded);
    int refused = 0;
    for (int round = 0; round < 3000; round++) {
      Bytes spoiled = encoded;
      spoiled[random() % (round % 2 ? 12 : spoiled.size())] = static_cast<uint8_t>(random());
      if (round % 7 == 0) spoiled.resize(random() % spoiled.size());
      spoiled.shrink_to_fit();
      refused += attempt([&] { decoded(spoiled, input.size(), kVariants[round % 3]); }).code == Code::Protocol;
    }
    CHECK(refused > 1000);
  };
}

}  // namespace farbuf::test
