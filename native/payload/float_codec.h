// A lossless codec for floating-point data and runs of zeros. It needs no dtype, and the values may start at any byte.
// float_format.h describes its blocks.
#pragma once

#include "base/bytes.h"
#include "payload/float_format.h"

namespace farbuf::codec {

// Both variants write the same bytes. Fastest uses vector instructions if the CPU has them.
enum class Variant { Plain, Fastest };

// Estimates, from a sample, the fraction of a block's bytes that encoding would save.
double estimate_saving(std::span<const uint8_t> block);

// Encodes `input` as blocks in `out`. Returns their total size in bytes, or 0 if they do not fit. A block that does not
// shrink is stored raw.
size_t encode(std::span<const uint8_t> input, std::span<uint8_t> out, Variant variant = Variant::Fastest);

// A block whose header is valid, and whose parts all lie within `bytes`.
struct Block {
  BlockHeader header;
  std::span<const uint8_t> bytes;
};

// Throws a Protocol error if the next block is malformed, or if it decodes to more than `room` bytes.
Block read_block(Reader& blocks, uint64_t room);

// Throws a Protocol error if the header's `escapes` or `outliers` count does not match the block's data (see
// float_format.h). The contents of `out` are then undefined.
void decode(const Block& block, uint8_t* out, Variant variant = Variant::Fastest);

[[noreturn]] void refuse_block();

// Calls visit(block, position) for each block in `encoded`. Together they must decode to exactly `length` bytes.
template <typename Visit>
void each_block(std::span<const uint8_t> encoded, uint64_t length, Visit&& visit) {
  Reader blocks(encoded);
  for (uint64_t position = 0; position < length;) {
    Block block = read_block(blocks, length - position);
    visit(block, position);
    position += block.header.size;
  }
  if (blocks.left() > 0) refuse_block();
}

}  // namespace farbuf::codec
