// Splits a transfer on a message link into messages.
#pragma once

#include <functional>
#include <optional>

#include "base/bytes.h"
#include "engine/layout.h"

namespace farbuf {

// Describes one end's memory to the other end, as a list of byte ranges (stretches). The NIC accesses a `direct`
// stretch in place. Any other stretch is staged.
class Shape {
 public:
  struct Stretch {
    uint32_t length : 31;
    uint32_t direct : 1;
  };

  // `reach(address)` returns the most bytes that one message may cover if it starts at `address`.
  static Shape of(const Layout& layout, uint32_t frame_bytes, const std::function<uint64_t(uint64_t address)>& reach);
  static Shape decode(Reader& in, uint64_t size);
  void encode(Bytes& out) const;

  const std::vector<Stretch>& stretches() const { return stretches_; }

 private:
  void add(uint64_t length, bool direct);

  std::vector<Stretch> stretches_;
};

// The byte range that one message carries. A message is a whole number of fixed-size frames, so a range that does not
// fill its last frame must be staged.
struct Cut {
  uint64_t position;
  uint32_t length;
  uint16_t source_staged, destination_staged;
};

// A range of a transfer that is compressed as a unit. The receiving node chooses `number` to identify it.
struct NumberedSlice {
  uint64_t number, position, length;
};

// Returns the range that the cuts cover, if they are contiguous and none is zero-copy at both ends. Otherwise returns
// an empty slice.
NumberedSlice staged_slice(const std::vector<Cut>& cuts);

// Splits a transfer into cuts, one per message. A large piece gets cuts of its own, and small pieces share a cut. If a
// large piece ends in a partial frame, an extra cut takes its last `frame_bytes` bytes, overlapping the previous cut.
class Cutter {
 public:
  Cutter(Shape source, Shape destination, uint64_t size, uint32_t frame_bytes, uint32_t message_bytes);

  bool done() const { return position_ == size_ && !tail_; }
  Cut next();

  // The number of ends (0, 1 or 2) that stage any of the cuts made so far.
  uint8_t host_copies() const { return source_staged_ + destination_staged_; }

 private:
  struct Side {
    Shape shape;
    size_t next = 0;
    uint64_t end = 0;
    bool direct = false;
  };

  // The number of bytes that are left in both the source's and the destination's current `Shape::Stretch`.
  uint64_t common();
  bool goes_alone() { return common() >= frame_bytes_ && (source_.direct || destination_.direct); }
  Cut cut_alone();
  Cut pack();

  Side source_, destination_;
  uint64_t size_, position_ = 0;
  uint32_t frame_bytes_, message_bytes_;
  std::optional<Cut> tail_;
  bool source_staged_ = false, destination_staged_ = false;
};

}  // namespace farbuf
