#include "link/message_cuts.h"

#include <algorithm>
#include <utility>

#include "engine/memory.h"

namespace farbuf {
namespace {

constexpr uint32_t kLongestStretch = 1 << 30;
constexpr uint32_t kDirectBit = 1u << 31;

}  // namespace

Shape Shape::of(const Layout& layout, uint32_t frame_bytes, const std::function<uint64_t(uint64_t)>& reach) {
  Shape shape;
  if (!layout.memory().cpu_reachable()) {
    shape.add(layout.size(), false);
    return shape;
  }
  farbuf_span rest = layout.span(0, layout.size());
  for (farbuf_extent extent; farbuf_span_next(&rest, &extent);) {
    while (extent.length > 0) {
      uint64_t reached = extent.length < frame_bytes ? 0 : std::min(extent.length, reach(extent.address));
      uint64_t length = reached ? reached : extent.length;
      shape.add(length, reached >= frame_bytes);
      extent = {extent.address + length, extent.length - length};
    }
  }
  return shape;
}

void Shape::add(uint64_t length, bool direct) {
  if (!direct && !stretches_.empty() && !stretches_.back().direct) {
    length += stretches_.back().length;
    stretches_.pop_back();
  }
  while (length > 0) {
    // Split a range that exceeds the maximum length. Cut off half the maximum at a time, so the rest is never tiny.
    uint64_t step = length <= kLongestStretch ? length : kLongestStretch / 2;
    stretches_.push_back({static_cast<uint32_t>(step) & ~kDirectBit, direct});
    length -= step;
  }
}

void Shape::encode(Bytes& out) const {
  for (Stretch stretch : stretches_) append(out, uint32_t{stretch.length} | (stretch.direct ? kDirectBit : 0));
}

Shape Shape::decode(Reader& in, uint64_t size) {
  Shape shape;
  while (size > 0) {
    auto word = in.read<uint32_t>();
    Stretch stretch{word & ~kDirectBit, word >= kDirectBit};
    if (stretch.length == 0 || stretch.length > size) throw Error(Code::Protocol, "the two views differ in size");
    shape.stretches_.push_back(stretch);
    size -= stretch.length;
  }
  return shape;
}

NumberedSlice staged_slice(const std::vector<Cut>& cuts) {
  uint64_t start = cuts.empty() ? 0 : cuts.front().position, end = start;
  for (const Cut& cut : cuts) {
    if (!(cut.source_staged || cut.destination_staged) || cut.position < start || cut.position > end) return {};
    end = std::max(end, cut.position + cut.length);
  }
  return {.position = start, .length = end - start};
}

Cutter::Cutter(Shape source, Shape destination, uint64_t size, uint32_t frame_bytes, uint32_t message_bytes)
    : source_{std::move(source)},
      destination_{std::move(destination)},
      size_(size),
      frame_bytes_(frame_bytes),
      message_bytes_(message_bytes) {}

uint64_t Cutter::common() {
  for (Side* side : {&source_, &destination_}) {
    if (side->end > position_) continue;
    Shape::Stretch stretch = side->shape.stretches()[side->next++];
    side->end += stretch.length;
    side->direct = stretch.direct;
  }
  return std::min(source_.end, destination_.end) - position_;
}

Cut Cutter::next() {
  if (tail_) return *std::exchange(tail_, std::nullopt);
  Cut cut = goes_alone() ? cut_alone() : pack();
  source_staged_ |= cut.source_staged != 0;
  destination_staged_ |= cut.destination_staged != 0;
  return cut;
}

Cut Cutter::cut_alone() {
  uint64_t available = common();
  auto length = static_cast<uint32_t>(std::min<uint64_t>(available / frame_bytes_ * frame_bytes_, message_bytes_));
  Cut cut{position_, length, !source_.direct, !destination_.direct};
  position_ += length;
  if (uint64_t left = available - length; left > 0 && left < frame_bytes_) {
    position_ += left;
    tail_ = Cut{position_ - frame_bytes_, frame_bytes_, cut.source_staged, cut.destination_staged};
  }
  return cut;
}

Cut Cutter::pack() {
  Cut cut{position_, 0, true, true};
  do {
    auto step = static_cast<uint32_t>(std::min<uint64_t>(common(), message_bytes_ - cut.length));
    cut.length += step;
    position_ += step;
  } while (cut.length < message_bytes_ && position_ < size_ && !goes_alone());
  return cut;
}

}  // namespace farbuf
