#include "payload/value_delta.h"

#include <algorithm>
#include <utility>

namespace farbuf {
namespace {

uint16_t value_at(std::span<const uint8_t> bytes, size_t index) {
  return static_cast<uint16_t>(bytes[2 * index] | (2 * index + 1 < bytes.size() ? bytes[2 * index + 1] << 8 : 0));
}

void append_varint(Bytes& out, uint64_t number) {
  for (; number >= 0x80; number >>= 7) out.push_back(static_cast<uint8_t>(number | 0x80));
  out.push_back(static_cast<uint8_t>(number));
}

uint64_t read_varint(Reader& in) {
  uint64_t number = 0;
  for (int shift = 0; shift < 56; shift += 7) {
    auto byte = in.read<uint8_t>();
    number |= uint64_t{byte & 0x7fu} << shift;
    if (byte < 0x80) return number;
  }
  throw Error(Code::Protocol, "a delta is malformed");
}

}  // namespace

std::optional<Bytes> make_delta(std::span<const uint8_t> before, std::span<const uint8_t> after, size_t most) {
  constexpr size_t kCompared = 16;  // unchanged bytes are skipped this many at a time
  if (before.size() != after.size()) throw Error(Code::Invalid, "the two versions differ in size");
  Bytes delta;
  size_t next = 0;
  for (size_t start = 0; start < after.size(); start += kCompared) {
    size_t end = std::min(start + kCompared, after.size());
    if (end - start == kCompared && std::memcmp(&before[start], &after[start], kCompared) == 0) continue;
    for (size_t index = start / 2; 2 * index < end; index++) {
      auto step = static_cast<int16_t>(value_at(after, index) - value_at(before, index));
      if (step == 0) continue;
      append_varint(delta, index - std::exchange(next, index + 1));
      append_varint(delta, static_cast<uint16_t>(step << 1 ^ step >> 15));
    }
    if (delta.size() > most) return std::nullopt;
  }
  return delta;
}

void apply_delta(std::span<uint8_t> values, std::span<const uint8_t> delta) {
  Reader in(delta);
  for (uint64_t index = 0; in.left() > 0; index++) {
    index += read_varint(in);
    if (2 * index >= values.size()) throw Error(Code::Protocol, "a delta reaches past its values");
    uint64_t zigzag = read_varint(in);
    auto value = static_cast<uint16_t>(value_at(values, index) + (zigzag >> 1 ^ -(zigzag & 1)));
    std::memcpy(&values[2 * index], &value, std::min<size_t>(sizeof value, values.size() - 2 * index));
  }
}

}  // namespace farbuf
