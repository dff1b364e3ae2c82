// The float codec's blocks, version 1. The CPU and the GPU's kernels share this file, so it has no includes.
//
// The exponents of real weights and KV caches lie close together, and the other bits are nearly random. So each value
// keeps its sign and mantissa, and its exponent becomes a 3-bit code for one of seven consecutive exponents. The eighth
// code is an escape: the exponent is stored in a nibble. If that nibble is 15, the exponent is an outlier, and is
// stored in a whole byte.
//
// The functions are static. Otherwise the linker could pick their AVX2 builds for code that must run without AVX2.
#pragma once

namespace farbuf::codec {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;

// The most bytes that a block decodes to. Each block can be decoded without the others.
constexpr u32 kBlockBytes = 32 << 10;
constexpr u32 kGroupValues = 32;
constexpr u32 kCodeBits = 3, kEscape = 7;
// Seven consecutive exponents have a 3-bit code. Any other exponent is stored as a nibble: 0 to 10 for the exponents
// just below those seven, 11 to 14 for the exponents just above, and 15 if the exponent needs a whole byte.
constexpr u32 kNibblesBelow = 11, kOutlier = 15;

enum class Kind : u8 { Raw, Zeros, Floats };

// How a block's bytes are read as values: little-endian, with the sign and then the exponent at the top.
struct Format {
  u8 width, exponent_bits;
  u8 phase;  // the first value starts at this byte
};

struct BlockHeader {
  Kind kind;
  Format format;
  u8 base;  // the exponent of code 0
  u8 unused;
  u16 size;  // in bytes, once decoded
  u16 escapes, outliers;
};

// A value's "other bits" are its mantissa followed by its sign. Values are stored in groups of 32, in two parts:
// - The whole bytes of the other bits: the lowest byte of all 32 values, then the next byte of all 32, and so on.
// - Bit planes, each holding one bit of all 32 values. The first three hold the exponent's 3-bit code. The rest hold
//   the other bits that did not fill a whole byte.
static constexpr u32 other_bits(Format format) { return 8u * format.width - format.exponent_bits; }
static constexpr u32 whole_bytes(Format format) { return other_bits(format) / 8; }
static constexpr u32 planes(Format format) { return kCodeBits + other_bits(format) % 8; }
static constexpr u32 planes_offset(Format format) { return whole_bytes(format) * kGroupValues; }
static constexpr u32 group_bytes(Format format) { return planes_offset(format) + 4 * planes(format); }
constexpr u32 kMostPlanes = 7;

static constexpr u32 groups_in(const BlockHeader& block) {
  return (block.size - block.format.phase) / (block.format.width * kGroupValues);
}

static constexpr u32 values_end(const BlockHeader& block) {
  return block.format.phase + groups_in(block) * kGroupValues * block.format.width;
}

static constexpr u32 padded(u32 bytes) { return (bytes + 3) / 4 * 4; }

// The offsets of a block's sections after its groups of 32 values, counted from the start of the header. The `edges`
// section is a raw copy of the input bytes that come before the first group or after the last.
struct Sections {
  u32 nibbles, outliers, edges, padding, end;
};

static constexpr Sections sections_of(const BlockHeader& block) {
  u32 nibbles = sizeof block + groups_in(block) * group_bytes(block.format);
  u32 outliers = nibbles + padded((block.escapes + 1) / 2), edges = outliers + block.outliers;
  u32 padding = edges + block.format.phase + block.size - values_end(block);
  return {nibbles, outliers, edges, padding, padded(padding)};
}

static constexpr u32 encoded_size(const BlockHeader& block) {
  if (block.kind == Kind::Floats) return sections_of(block).end;
  return sizeof block + (block.kind == Kind::Raw ? padded(block.size) : 0);
}

// exponent_in() and others_in() ignore any bits of `value` above the format's width.
static constexpr u32 exponent_in(u32 value, Format format) {
  return value << (33 - 8 * format.width) >> (32 - format.exponent_bits);
}

static constexpr u32 others_in(u32 value, Format format) {
  return (value << 1 | (value >> (8 * format.width - 1) & 1)) & ((1u << other_bits(format)) - 1);
}

static constexpr u32 value_of(u32 exponent, u32 others, Format format) {
  u32 magnitude = (exponent & ((1u << format.exponent_bits) - 1)) << (other_bits(format) - 1) | others >> 1;
  return magnitude | (others & 1) << (8 * format.width - 1);
}

static constexpr u32 code_of(u32 exponent, u32 base) {
  return static_cast<u8>(exponent - base) < kEscape ? static_cast<u8>(exponent - base) : kEscape;
}

static constexpr u32 nibble_of(u32 exponent, u32 base) {
  u32 distance = static_cast<u8>(exponent - base + kNibblesBelow);
  distance -= distance < kNibblesBelow ? 0 : kEscape;
  return distance < kOutlier ? distance : kOutlier;
}

static constexpr u32 exponent_of(u32 nibble, u32 base) {
  return static_cast<u8>(base - kNibblesBelow + nibble + (nibble < kNibblesBelow ? 0 : kEscape));
}

// The rest of this file is for encoders, to choose a block's format. Decoders do not need it.

// A block with fewer bytes than this is stored raw.
constexpr u32 kSmallestCoded = 2048;
constexpr u32 kSamples = 256;

// The number of formats to try. The types, best saving first, are bf16, fp8 e5m2, fp32, fp16 and fp8 e4m3. A type of
// N bytes counts as N formats, one for each byte at which the block's first value could start.
constexpr u32 kCandidates = 10;

static constexpr Format candidate(u32 index) {
  if (index < 2) return {2, 8, static_cast<u8>(index)};
  if (index == 2) return {1, 5, 0};
  if (index < 7) return {4, 8, static_cast<u8>(index - 3)};
  if (index < 9) return {2, 5, static_cast<u8>(index - 7)};
  return {1, 4, 0};
}

// Samples lie an odd number of values apart, so that they do not all fall in one column of a tensor.
static constexpr u32 sample_step(u32 size, Format format) {
  return format.width * (((size - 4) / format.width / kSamples - 1) | 1);
}

// Estimates how many bits a format saves per kSamples × 4 input bytes. `coded` is the number of samples that need no
// escape. A saving under 1/32 of the input counts as 0.
static constexpr u32 bits_saved(Format format, u32 coded) {
  // An escape costs a nibble. With 8-bit exponents it often costs an outlier byte too, so assume 8 bits on average.
  u32 escape_bits = format.exponent_bits == 8 ? 8 : 4;
  u32 spent = kSamples * kCodeBits + (kSamples - coded) * escape_bits, had = kSamples * format.exponent_bits;
  u32 saved = had > spent ? (had - spent) * 4 / format.width : 0;
  return saved < kSamples ? 0 : saved;
}

}  // namespace farbuf::codec
