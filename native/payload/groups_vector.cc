// The SIMD codec loops, with no branch that depends on the data. On x86-64 this file is compiled for AVX2.
#include <cstdint>
#include <cstring>

#include "payload/groups.h"

#if defined(__x86_64__)
#include "payload/vector_avx2.h"
#else
#include "payload/vector_neon.h"
#endif

namespace farbuf::codec {
namespace {

constexpr u32 kLanes = sizeof(Vector);

template <typename T>
T load(const u8* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
void store(u8* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// For each 8-bit mask, the positions of its set bits, a byte each.
constexpr auto kSetBits = [] {
  struct {
    uint64_t of[256] = {};
  } table;
  for (u32 mask = 0; mask < 256; mask++) {
    for (u32 bit = 8; bit-- > 0;) table.of[mask] = mask >> bit & 1 ? table.of[mask] << 8 | bit : table.of[mask];
  }
  return table;
}();

u8* append_selected(u8* to, Vector bytes, Mask selected) {
  u8 held[kLanes];
  store(held, bytes);
  for (u32 first = 0; first < kLanes; first += 8) {
    u32 mask = selected >> first & 255;
    shuffle_eight(held + first, kSetBits.of[mask], to);
    to += __builtin_popcount(mask);
  }
  return to;
}

// Prefetches the next block. Its format is chosen from scattered samples, which the CPU would not prefetch by itself.
template <u32 kWidth>
void prefetch_next_block(const u8* values) {
  for (u32 line = 0; line < kWidth * kLanes; line += 64)
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(values) + kBlockBytes + line), 0, 2);
}

// Rearranges the vectors so that `bytes[k]` has byte k of every value.
template <u32 kWidth>
void transpose(Vector (&bytes)[kWidth]) {
  if constexpr (kWidth >= 2) unzip(bytes[0], bytes[1]);
  if constexpr (kWidth == 4) unzip(bytes[2], bytes[3]), unzip(bytes[0], bytes[2]), unzip(bytes[1], bytes[3]);
}

template <u32 kWidth>
void untranspose(Vector (&bytes)[kWidth]) {
  if constexpr (kWidth == 4) zip(bytes[1], bytes[3]), zip(bytes[0], bytes[2]), zip(bytes[2], bytes[3]);
  if constexpr (kWidth >= 2) zip(bytes[0], bytes[1]);
}

template <u8 kWidth, u8 kExponentBits>
struct Loops {
  static constexpr Format kFormat{kWidth, kExponentBits, 0};
  static constexpr u32 kLeftOver = 8 - kExponentBits;

  static u32 plane_at(u32 plane, u32 lane) { return planes_offset(kFormat) + 4 * plane + lane / 8; }

  static u32 encode(const BlockHeader& block, const u8* values, u8* group, u8* escapes) {
    const u8 base = block.base;
    u8* next = escapes;
    for (u32 left = groups_in(block); left > 0; left--, group += group_bytes(kFormat)) {
      for (u32 lane = 0; lane < kGroupValues; lane += kLanes, values += kLanes * kWidth) {
        prefetch_next_block<kWidth>(values);
        Vector bytes[kWidth], rotated[kWidth];
        for (u32 k = 0; k < kWidth; k++) bytes[k] = load<Vector>(values + k * kLanes);
        transpose(bytes);
        for (u32 k = 0; k < kWidth; k++) rotated[k] = (bytes[k] + bytes[k]) | bytes[(k + kWidth - 1) % kWidth] >> 7;
        for (u32 k = 0; k + 1 < kWidth; k++) store(group + k * kGroupValues + lane, rotated[k]);

        Vector top = rotated[kWidth - 1], exponents = top >> kLeftOver;
        Vector codes = smaller(exponents - base, Vector{} + u8{kEscape});
        auto escaped = static_cast<Mask>(~0u);
        for (u32 plane = 0; plane < planes(kFormat); plane++) {
          Mask bits = plane < kCodeBits ? bit_plane(codes, plane) : bit_plane(top, plane - kCodeBits);
          store(group + plane_at(plane, lane), bits);
          if (plane < kCodeBits) escaped &= bits;
        }
        next = append_selected(next, exponents, escaped);
      }
    }
    return static_cast<u32>(next - escapes);
  }

  static u32 decode(const BlockHeader& block, const u8* group, const u8* escapes, u8* values) {
    const u8 base = block.base;
    const u8* next = escapes;
    for (u32 left = groups_in(block); left > 0; left--, group += group_bytes(kFormat)) {
      for (u32 lane = 0; lane < kGroupValues; lane += kLanes, values += kLanes * kWidth) {
        prefetch_next_block<kWidth>(values);
        auto bits = [&](u32 plane) { return load<Mask>(group + plane_at(plane, lane)); };
        // Each step shifts `top` left and appends a bit. spread() gives -1 for a set bit, so subtracting it adds 1.
        Vector top{};
        for (u32 plane = kCodeBits; plane-- > 0;) top = top + top - spread(bits(plane));
        auto escaped = static_cast<Mask>(bits(0) & bits(1) & bits(2));
        top = fill_selected(top + base, reinterpret_cast<Vector>(top == u8{kEscape}), escaped, next);
        next += __builtin_popcount(escaped);
        for (u32 plane = planes(kFormat); plane-- > kCodeBits;) top = top + top - spread(bits(plane));

        Vector rotated[kWidth], bytes[kWidth];
        for (u32 k = 0; k < kWidth; k++)
          rotated[k] = k + 1 < kWidth ? load<Vector>(group + k * kGroupValues + lane) : top;
        for (u32 k = 0; k < kWidth; k++) bytes[k] = rotated[k] >> 1 | shift_to_top(rotated[(k + 1) % kWidth]);
        untranspose(bytes);
        for (u32 k = 0; k < kWidth; k++) store(values + k * kLanes, bytes[k]);
      }
    }
    return static_cast<u32>(next - escapes);
  }

  static constexpr GroupLoops kBoth{encode, decode};
};

const GroupLoops& loops_for(Format format) {
  if (format.exponent_bits == 8) return format.width == 2 ? Loops<2, 8>::kBoth : Loops<4, 8>::kBoth;
  if (format.exponent_bits == 5) return format.width == 2 ? Loops<2, 5>::kBoth : Loops<1, 5>::kBoth;
  return Loops<1, 4>::kBoth;
}

}  // namespace

const GroupLoops kVectorLoops{
    [](const BlockHeader& block, auto... buffers) { return loops_for(block.format).encode(block, buffers...); },
    [](const BlockHeader& block, auto... buffers) { return loops_for(block.format).decode(block, buffers...); }};

}  // namespace farbuf::codec
