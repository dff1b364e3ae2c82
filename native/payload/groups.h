// The codec's inner loops. They pack a block's values into groups of kGroupValues, and unpack them again.
#pragma once

#include "payload/float_format.h"

namespace farbuf::codec {

// An escape is an exponent that has no 3-bit code. The buffer `escapes` lists them in order. It needs a byte for each
// of the block's values, plus kGroupValues spare bytes. Both functions return the number of escapes.
struct GroupLoops {
  u32 (*encode)(const BlockHeader& block, const u8* values, u8* groups, u8* escapes);
  u32 (*decode)(const BlockHeader& block, const u8* groups, const u8* escapes, u8* values);
};

extern const GroupLoops kPlainLoops, kVectorLoops;

}  // namespace farbuf::codec
