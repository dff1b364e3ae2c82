// The scalar codec loops: the tests' reference, and what x86-64 uses without AVX2.
#include <cstring>

#include "payload/groups.h"

namespace farbuf::codec {
namespace {

u32 encode_plainly(const BlockHeader& block, const u8* values, u8* group, u8* escapes) {
  Format format = block.format;
  u32 escaped = 0;
  for (u32 left = groups_in(block); left > 0; left--, group += group_bytes(format)) {
    u32 bits[kMostPlanes] = {};
    for (u32 i = 0; i < kGroupValues; i++, values += format.width) {
      u32 value = 0;
      std::memcpy(&value, values, format.width);
      u32 exponent = exponent_in(value, format), others = others_in(value, format);
      u32 code = code_of(exponent, block.base);
      if (code == kEscape) escapes[escaped++] = static_cast<u8>(exponent);
      for (u32 byte = 0; byte < whole_bytes(format); byte++, others >>= 8)
        group[byte * kGroupValues + i] = static_cast<u8>(others);
      for (u32 plane = 0; plane < planes(format); plane++)
        bits[plane] |= ((code | others << kCodeBits) >> plane & 1) << i;
    }
    std::memcpy(group + planes_offset(format), bits, 4 * planes(format));
  }
  return escaped;
}

u32 decode_plainly(const BlockHeader& block, const u8* group, const u8* escapes, u8* values) {
  Format format = block.format;
  u32 escaped = 0;
  for (u32 left = groups_in(block); left > 0; left--, group += group_bytes(format)) {
    u32 bits[kMostPlanes];
    std::memcpy(bits, group + planes_offset(format), 4 * planes(format));
    for (u32 i = 0; i < kGroupValues; i++, values += format.width) {
      u32 packed = 0;
      for (u32 plane = 0; plane < planes(format); plane++) packed |= (bits[plane] >> i & 1) << plane;
      u32 code = packed & kEscape, others = packed >> kCodeBits;
      for (u32 byte = whole_bytes(format); byte-- > 0;) others = others << 8 | group[byte * kGroupValues + i];
      u32 value = value_of(code == kEscape ? escapes[escaped++] : block.base + code, others, format);
      std::memcpy(values, &value, format.width);
    }
  }
  return escaped;
}

}  // namespace

const GroupLoops kPlainLoops{encode_plainly, decode_plainly};

}  // namespace farbuf::codec
