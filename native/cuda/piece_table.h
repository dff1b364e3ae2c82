#pragma once

#include <utility>

#include "cuda/api.h"
#include "cuda/kernel_arguments.h"
#include "farbuf.h"

namespace farbuf::cuda {

// Builds, in a host buffer, the tables that tell a kernel which parts of views (spans) to work on. Pointers in the
// tables are device addresses, which become valid once the buffer is uploaded to `device`.
class PieceTable {
 public:
  static constexpr size_t kBytes = 4 << 20;

  PieceTable(uint8_t* host, Address device) : host_(host), device_(device) {}

  // Returns the length of the longest prefix of `span` that fits in half a table. The other half is for a second span.
  static u32 fitting(farbuf_span span);

  // Adds the first `length` bytes of a span, which must fit.
  DeviceSpan add(farbuf_span span, u32 length);

  template <typename T>
  struct Reserved {
    T* host;
    Address device;
  };

  // Reserves buffer space for `count` values of type T. A table that uses reserve() has room for only one add().
  template <typename T>
  Reserved<T> reserve(size_t count) {
    size_t offset = std::exchange(size_, size_ + count * sizeof(T));
    return {reinterpret_cast<T*>(host_ + offset), device_ + offset};
  }

  size_t size() const { return size_; }
  uint64_t pieces() const { return pieces_; }

 private:
  uint8_t* host_;
  Address device_;
  size_t size_ = 0;
  uint64_t pieces_ = 0;
};

}  // namespace farbuf::cuda
