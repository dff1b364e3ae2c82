#include "link/message_queue.h"

namespace farbuf {
namespace {

bool is_staged(const Cut& cut, bool sending) { return sending ? cut.source_staged : cut.destination_staged; }

void complete(MessageQueue::Direction& direction, size_t count) {
  if (count > 0) direction.moved = Clock::now();
  for (auto window = direction.posted.begin(); count > 0 && window != direction.posted.end(); ++window) {
    size_t step = std::min(count, window->incomplete);
    window->incomplete -= step;
    count -= step;
  }
}

}  // namespace

MessageQueue::MessageQueue(const farbuf_queue& table) {
  if (table.abi_version != FARBUF_ABI_VERSION || table.struct_size < offsetof(farbuf_queue, drain_ms)) {
    throw Error(Code::Invalid, "a queue's C table is of another version");
  }
  std::memcpy(&table_, &table, std::min<size_t>(table.struct_size, sizeof table_));
  if (table_.frame_bytes <= sizeof(Trailer) || table_.message_frames == 0 ||
      table_.message_frames >= largest_window()) {
    throw Error(Code::Invalid, "a queue is too shallow for two messages and their trailers");
  }
  pins_.emplace(table_.staging, size_t{4} * table_.depth * table_.frame_bytes);
  table_.retain(table_.self);
}

void MessageQueue::carry_encoded(Window& window, const NumberedSlice& slice, uint32_t size) const {
  window.slice = slice;
  window.encoded_size = size;
  window.cuts.clear();
  window.frames = 1;
  for (uint32_t done = 0, longest = table_.message_frames * table_.frame_bytes; done < size; done += longest)
    window.frames += frames_of(window.cuts.emplace_back(Cut{done, std::min(longest, size - done), true, true}));
}

// Reserves a window's space in a staging ring. A window starts within the ring's first `depth` frames, and the ring has
// twice that many, so a window never wraps around.
Window& MessageQueue::place(Direction& direction, Window window, uint8_t* ring) {
  if (direction.posted.empty()) direction.moved = Clock::now();
  window.staging = ring + uint64_t{direction.head} * table_.frame_bytes;
  window.incomplete = window.cuts.size() + 1;
  direction.head = (direction.head + window.frames) % table_.depth;
  direction.frames += window.frames;
  Window& placed = direction.posted.emplace_back(std::move(window));
  if (placed.job) pins_->pin_for(placed.job->layout().memory());
  return placed;
}

// Visits a window's staged ranges. Adjacent ranges are merged, since each copy to or from a GPU has a high fixed cost.
template <typename Visit>
void MessageQueue::each_staged(const Window& window, bool sending, Visit visit) const {
  uint64_t position = 0, length = 0;
  uint8_t *start = nullptr, *at = window.staging;
  for (const Cut& cut : window.cuts) {
    if (is_staged(cut, sending)) {
      if (length > 0 && (cut.position != position + length || at != start + length))
        visit(position, std::exchange(length, 0), start);
      if (length == 0) position = cut.position, start = at;
      length += cut.length;
    }
    at += frames_of(cut) * table_.frame_bytes;
  }
  if (length > 0) visit(position, length, start);
}

void MessageQueue::post(const Window& window, bool sending) {
  auto post_one = [&](uint64_t address, uint32_t length) {
    call_table(Code::NoPath, table_, sending ? table_.send : table_.receive, address, length);
  };
  uint8_t* at = window.staging;
  for (const Cut& cut : window.cuts) {
    uint32_t length = frames_of(cut) * table_.frame_bytes;
    farbuf_extent extent{reinterpret_cast<uint64_t>(at), length};
    if (!is_staged(cut, sending)) {
      const Layout& layout = window.job->layout();
      farbuf_span span = layout.span(cut.position, cut.length);
      farbuf_span_next(&span, &extent);
      if (!layout.memory().cpu_reachable() || extent.length != length ||
          table_.reach(table_.self, extent.address) < length) {
        throw Error(Code::NoPath, "the device cannot reach memory that was planned for zero-copy");
      }
    } else if (sending) {
      std::memset(at + cut.length, 0, length - cut.length);
    }
    post_one(extent.address, length);
    at += length;
  }
  post_one(reinterpret_cast<uint64_t>(at), table_.frame_bytes);
}

void MessageQueue::post_receives(Window window) {
  post(place(inbound, std::move(window), static_cast<uint8_t*>(table_.staging)), false);
}

void MessageQueue::post_sends(Window given, SourceState state) {
  uint8_t* ring = static_cast<uint8_t*>(table_.staging) + uint64_t{2} * table_.depth * table_.frame_bytes;
  Window& window = place(outbound, std::move(given), ring);
  if (!window.job) {
    for (Cut& cut : window.cuts) cut.source_staged = true;
    std::fill(window.staging, trailer_of(window), 0);
  } else if (window.encoded_size > 0) {
    std::ranges::copy(window.encoded.bytes(), window.staging);
    window.encoded = {};
  } else {
    const Layout& layout = window.job->layout();
    each_staged(window, true, [&](uint64_t position, uint64_t length, uint8_t* host) {
      layout.memory().read(layout, position, length, host);
    });
  }
  std::memset(trailer_of(window), 0, table_.frame_bytes);
  std::memcpy(trailer_of(window), &window.trailer, sizeof(Trailer));
  trailer_of(window)[sizeof(Trailer)] = static_cast<uint8_t>(state);
  post(window, true);
}

bool MessageQueue::poll(Failure& failure) {
  farbuf_completions done{};
  failure.status = attempt([&] { call_table(Code::NoPath, table_, table_.poll, &done); });
  failure.receiving = done.receive_failed;
  complete(inbound, done.received);
  complete(outbound, done.sent);
  return done.received + done.sent > 0;
}

bool MessageQueue::whole(const Window& window) const {
  return std::memcmp(trailer_of(window), &window.trailer, sizeof(Trailer)) == 0;
}

void MessageQueue::unpack(const Window& window) const {
  const Layout& layout = window.job->layout();
  each_staged(window, false, [&](uint64_t position, uint64_t length, uint8_t* host) {
    layout.memory().write(layout, position, length, host);
  });
}

Window MessageQueue::take(Direction& direction) {
  Window window = std::move(direction.posted.front());
  direction.posted.pop_front();
  direction.frames -= window.frames;
  return window;
}

Status MessageQueue::destroy() {
  Status status = attempt([&] { call_table(Code::NoPath, table_, table_.destroy); });
  for (Direction* direction : {&inbound, &outbound}) {
    Direction ended = std::exchange(*direction, {});
    for (Window& window : ended.posted) {
      if (status.ok() || !window.job) continue;
      // The queue was not destroyed, so bytes may still land. Leak `window.hold`, so that the memory is never reused.
      window.job->finish(status);
      new std::shared_ptr<void>(std::move(window.hold));
    }
  }
  return status;
}

Bytes MessageQueue::create() {
  farbuf_handle address{};
  call_table(Code::NoPath, table_, table_.create, &address);
  return {address.bytes, address.bytes + std::min<size_t>(address.length, sizeof address.bytes)};
}

void MessageQueue::connect(const Bytes& peer) {
  farbuf_handle address{static_cast<uint32_t>(peer.size())};
  if (peer.size() > sizeof address.bytes) throw Error(Code::Protocol, "a queue's address is too long");
  std::ranges::copy(peer, address.bytes);
  call_table(Code::NoPath, table_, table_.connect, &address);
}

}  // namespace farbuf
