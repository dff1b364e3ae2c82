#include "payload/compressor.h"

#include "engine/memory.h"
#include "payload/float_codec.h"

namespace farbuf {
namespace {

constexpr double kRememberedBytes = 32 << 20;
constexpr double kUsualEncodingRate = 4e9;

// Encoding saves about 30% of a lane's time to send, and partly overlaps it. It starts when sending takes this many
// times as long as encoding would, and stops below the last. On loopback both ends' work competes for the same cores.
constexpr double kStartRatio = 2.5, kStartRatioOnLoopback = 6, kStopRatio = 1.2, kStopRatioOnLoopback = 3;

constexpr unsigned kMostSkips = 8;
// A slice is sent raw if this much of its start did not shrink.
constexpr uint64_t kTrialBytes = 4 * codec::kBlockBytes;

uint8_t* block_buffer() {
  thread_local Bytes own(codec::kBlockBytes);
  return own.data();
}

// Null if the range is not one piece.
uint8_t* contiguous(const Layout& layout, uint64_t position, uint64_t length) {
  farbuf_span span = layout.span(position, length);
  farbuf_extent front = farbuf_span_front(&span);
  return front.length == length ? pointer_to(front.address) : nullptr;
}

double seconds_in(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

}  // namespace

void Compressor::Cost::add(double more_seconds, double more_bytes) {
  double kept = std::min(1.0, kRememberedBytes / (bytes + more_bytes));
  seconds = (seconds + more_seconds) * kept;
  bytes = (bytes + more_bytes) * kept;
}

void Compressor::assume(bool is_loopback) {
  constexpr double kWeight = 8 << 20;
  is_loopback_ = is_loopback;
  is_on_ = !is_loopback;
  encoding_ = {kWeight / kUsualEncodingRate, kWeight};
  sending_ = {is_loopback ? 0 : encoding_.seconds * 2 * kStartRatio, kWeight};
}

bool Compressor::wants(Compression mode) {
  if (mode != Compression::Auto) return mode == Compression::Always;
  std::lock_guard lock(mutex_);
  if (!is_on_ || skips_left_ == 0) return is_on_;
  skips_left_--;
  return false;
}

bool Compressor::encode(const Layout& layout, uint64_t position, uint64_t length, const uint8_t* staged, Bytes& out) {
  auto started = Clock::now();
  size_t head = out.size();
  out.reserve(head + length + codec::kBlockBytes);
  uint64_t done = 0;
  auto has_shrunk = [&] { return out.size() - head < done - done / 32; };
  while (done < length && (done != kTrialBytes || has_shrunk())) {
    uint64_t size = std::min<uint64_t>(codec::kBlockBytes, length - done);
    const uint8_t* block = staged ? staged + done : contiguous(layout, position + done, size);
    if (!block) layout.memory().read(layout, position + done, size, block_buffer());
    codec::encode({block ? block : block_buffer(), size}, out);
    done += size;
  }
  bool shrunk = has_shrunk();
  if (!shrunk) out.resize(head);

  std::lock_guard lock(mutex_);
  skips_left_ = skips_ = shrunk ? 0 : std::min(2 * skips_ + 1, kMostSkips);
  if (shrunk) encoding_.add(seconds_in(Clock::now() - started), static_cast<double>(length));
  return shrunk;
}

void Compressor::note_sent(uint64_t length, Clock::duration time) {
  std::lock_guard lock(mutex_);
  sending_.add(seconds_in(time), static_cast<double>(length));
  double ratio =
      is_loopback_ ? (is_on_ ? kStopRatioOnLoopback : kStartRatioOnLoopback) : (is_on_ ? kStopRatio : kStartRatio);
  is_on_ = sending_.per_byte() > ratio * encoding_.per_byte();
  // While nothing is encoded, let a slow measurement fade, or one busy spell would keep the codec off for good.
  if (!is_on_) encoding_.add(static_cast<double>(length) / 16 / kUsualEncodingRate, static_cast<double>(length) / 16);
}

void decode_slice(std::span<const uint8_t> encoded, const Layout& layout, uint64_t position, uint64_t length,
                  uint8_t* staging) {
  Reader blocks(encoded);
  for (uint64_t done = 0, size; done < length; done += size) {
    uint64_t room = std::min<uint64_t>(codec::kBlockBytes, length - done);
    uint8_t* place = staging ? staging + done : contiguous(layout, position + done, room);
    size = codec::decode_block(blocks, {place ? place : block_buffer(), room});
    if (!place) layout.memory().write(layout, position + done, size, block_buffer());
  }
  if (blocks.left() > 0) throw Error(Code::Protocol, "a compressed frame has bytes after its last block");
}

}  // namespace farbuf
