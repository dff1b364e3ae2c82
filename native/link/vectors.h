#pragma once

#include <array>

#include "base/socket.h"
#include "engine/memory.h"

namespace farbuf {

// The buffers of one sendmsg or recvmsg.
class Vectors {
 public:
  void add(const void* data, uint64_t size) {
    if (size > 0) entries_[count_++] = {const_cast<void*>(data), size};
  }

  // Adds as much of the span as fits.
  void add(farbuf_span span) {
    for (farbuf_extent extent; count_ < entries_.size() && farbuf_span_next(&span, &extent);) {
      add(pointer_to(extent.address), extent.length);
    }
  }

  operator std::span<iovec>() { return {entries_.data(), count_}; }

 private:
  std::array<iovec, Socket::kMaxVectors> entries_;
  size_t count_ = 0;
};

}  // namespace farbuf
