#pragma once

#include <deque>

#include "engine/deadlines.h"
#include "engine/staging.h"
#include "link/message_cuts.h"
#include "payload/compressor.h"

namespace farbuf {

struct Arrival;

// The last message of a window. If it arrives in the window's last receive, then no earlier message was lost.
struct Trailer {
  uint64_t nonce;  // random, so that payload is never mistaken for a trailer
  uint64_t number;
};

// The source's state, sent in the byte after a Trailer. WouldEncode means that the source is willing to compress. Older
// nodes always send Raw.
enum class SourceState : uint8_t { Raw, WouldEncode, Stopped };

// A batch of one transfer's messages, followed by a trailer.
struct Window {
  JobPtr job{};  // null if the source's transfer has stopped, in which case zeros are sent
  Trailer trailer{};
  std::vector<Cut> cuts{};
  uint32_t frames = 1;
  std::shared_ptr<Arrival> arrival{};  // set only at the receiver

  // If `encoded_size` is set, the messages hold `slice` in encoded form.
  NumberedSlice slice{};
  uint32_t encoded_size = 0;
  EncodedSlice encoded{};       // set only at the source
  std::vector<Cut> replaced{};  // at the receiver: `cuts` before compression, kept in case a resend is needed

  // Set when the window is posted:
  std::shared_ptr<void> hold{};  // from Job::hold(): keeps the job from ending while the device uses its memory
  uint8_t* staging = nullptr;
  size_t incomplete = 0;
  Clock::time_point drained_by = kNever;  // if its job has failed, when to stop waiting for its messages
};

// Wraps one farbuf_queue. It counts posted frames itself, since a device may accept more than it can hold.
class MessageQueue {
 public:
  struct Direction {
    std::deque<Window> posted;
    uint32_t frames = 0, head = 0;
    Clock::time_point moved{};
  };

  explicit MessageQueue(const farbuf_queue& table);
  MessageQueue(const MessageQueue&) = delete;
  ~MessageQueue() {
    pins_.reset();
    table_.release(table_.self);
  }

  const farbuf_queue& table() const { return table_; }
  uint32_t frames_of(const Cut& cut) const { return (cut.length + table_.frame_bytes - 1) / table_.frame_bytes; }
  uint32_t largest_window() const { return std::min(table_.depth / 2, FARBUF_STAGING_BYTES / table_.frame_bytes); }
  uint32_t room(const Direction& direction) const { return table_.depth - direction.frames; }

  // Replaces the window's messages with new ones that carry `slice` in compressed form, which is `size` bytes long.
  void carry_encoded(Window& window, const NumberedSlice& slice, uint32_t size) const;

  // These two post a window's messages. The window must fit in the queue. If it has a job, its `hold` must be set. If
  // they throw, part of the window may already be posted, so the caller must destroy the queue.
  void post_receives(Window window);
  void post_sends(Window window, SourceState state);

  struct Failure {
    Status status;
    bool receiving = false;
  };
  // Returns whether any message completed, and stores the first failed completion in `failure`.
  bool poll(Failure& failure);

  // Whether all the messages of the oldest posted window have completed.
  static bool completed(const Direction& direction) {
    return !direction.posted.empty() && !direction.posted.front().incomplete;
  }
  // Whether a received window ends with the expected trailer.
  bool whole(const Window& window) const;
  SourceState source_state(const Window& window) const { return SourceState{trailer_of(window)[sizeof(Trailer)]}; }
  void unpack(const Window& window) const;
  static Window take(Direction& direction);

  // Destroys the queue and releases each window's `hold`. This is the only way to fence, since posted receives cannot
  // be cancelled.
  Status destroy();
  Bytes create();
  void connect(const Bytes& peer);

  Direction inbound, outbound;

 private:
  Window& place(Direction& direction, Window window, uint8_t* ring);
  void post(const Window& window, bool sending);
  uint8_t* trailer_of(const Window& window) const { return window.staging + (window.frames - 1) * table_.frame_bytes; }
  template <typename Visit>
  void each_staged(const Window& window, bool sending, Visit visit) const;

  farbuf_queue table_{};
  std::optional<Pins> pins_;
};

}  // namespace farbuf
