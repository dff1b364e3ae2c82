#pragma once

#include <bit>
#include <cstring>
#include <span>
#include <vector>

#include "base/error.h"

namespace farbuf {

static_assert(std::endian::native == std::endian::little, "values go on the wire as they lie in memory");

using Bytes = std::vector<uint8_t>;

inline void append(Bytes& out, const void* data, size_t size) {
  if (size == 0) return;
  auto* bytes = static_cast<const uint8_t*>(data);
  out.insert(out.end(), bytes, bytes + size);
}

template <typename T>
void append(Bytes& out, const T& value) {
  static_assert(std::has_unique_object_representations_v<T>, "padding would leak memory to the peer");
  append(out, &value, sizeof value);
}

// Reads a peer's message with bounds checks.
class Reader {
 public:
  explicit Reader(std::span<const uint8_t> bytes) : rest_(bytes) {}

  std::span<const uint8_t> take(uint64_t size) {
    if (size > rest_.size()) throw Error(Code::Protocol, "a message ends too early");
    auto taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }

  size_t left() const { return rest_.size(); }

  template <typename T>
  T read() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

 private:
  std::span<const uint8_t> rest_;
};

}  // namespace farbuf
