// A lossless codec for floating-point data, version 1. It needs no dtype, and the values may start at any byte.
//
// The exponents of real weights and KV caches lie close together, and the other bits are nearly random. So each value
// keeps its sign and mantissa, and its exponent becomes a 3-bit code for one of seven neighbours. The eighth code is an
// escape to a nibble for fifteen more, and the last nibble is an escape to a whole byte.
#pragma once

#include "base/bytes.h"

namespace farbuf::codec {

// The most bytes in a block. Each block stands alone.
constexpr size_t kBlockBytes = 64 << 10;

// All variants write the same bytes. Plain is the reference for tests, and Widest is chosen by what the CPU has.
enum class Variant { Plain, Vector, Widest };

// Appends blocks to `out`. A block that does not shrink is stored raw.
void encode(std::span<const uint8_t> input, Bytes& out, Variant variant = Variant::Widest);

// Decodes the next block into the start of `out`, and returns its size. Throws Protocol if it is malformed or larger.
size_t decode_block(Reader& blocks, std::span<uint8_t> out, Variant variant = Variant::Widest);

}  // namespace farbuf::codec
