#pragma once

#include <deque>
#include <optional>

#include "engine/context.h"
#include "link/pipe.h"
#include "link/wire.h"
#include "payload/compressor.h"

namespace farbuf {

// A frame to send: `head`, optionally followed by a range of a job's memory.
struct Outgoing {
  Bytes head;
  Descriptor passed{};
  JobPtr job{};
  uint64_t position = 0, length = 0;
  std::function<void()> on_sent{};
};

// Sends and receives frames on one pipe of a link. It uses a thread for each direction only while busy.
class Lane {
 public:
  class Owner : public std::enable_shared_from_this<Owner> {
   public:
    virtual ~Owner() = default;
    // Called after the header is read. The body and any payload are still in the pipe.
    virtual void on_frame(Lane& lane, const wire::Header& header) = 0;
    virtual void close(const Status& why) = 0;
    // Returns the next slice of a large payload. Each non-express lane calls this when idle, so faster lanes send more.
    virtual std::optional<Outgoing> next_bulk() { return std::nullopt; }
    virtual void note_progress() = 0;

    Compressor compressor;
    bool is_loopback = true;
  };

  // An express lane carries control frames and small payloads; the others carry only large payloads.
  Lane(Context& context, Owner& owner, std::unique_ptr<Pipe> pipe, bool express);

  void start_receiving();
  Bytes receive_body(uint32_t size);
  // Reads a frame's payload into the job's memory. Discards the bytes if `job` is null or has finished.
  void receive_payload(const JobPtr& job, uint64_t position, uint64_t length);
  // Like receive_payload(), for a payload that was compressed to `encoded_size` bytes.
  void receive_encoded(const JobPtr& job, uint64_t position, uint64_t length, uint32_t encoded_size);

  // Frames are sent in enqueue() order. enqueue() may be called under a lock; flush() may not.
  void enqueue(Outgoing frame);
  void flush();

  void shut_down() { pipe_->shut_down(); }
  bool express() const { return express_; }
  Pipe& pipe() { return *pipe_; }

 private:
  struct Sending {
    Outgoing frame;
    uint64_t sent = 0;  // bytes sent so far, including the head
    StagingPool::Loan staged{};
    uint64_t staged_from = 0;  // where the staged bytes begin in the payload
    EncodedSlice encoded{};    // the compressed payload, which is sent instead if it is not empty

    uint64_t payload_bytes() const { return encoded.size > 0 ? encoded.size : frame.length; }
    uint64_t payload_sent() const { return sent - std::min<uint64_t>(sent, frame.head.size()); }
  };

  Clock::duration polling() const { return express_ ? context_.polling : Clock::duration::zero(); }

  void receive_frames();
  bool await_header(wire::Header& header);
  uint64_t receive_in_place(Job& job, uint64_t position, uint64_t length);
  uint64_t receive_staged(Job& job, uint64_t position, uint64_t length);
  void discard(uint64_t length);

  void send_frames(bool may_block);
  bool take_next();
  bool send_current(bool may_block);
  void stage(Sending& sending);
  void compress(Sending& sending);
  Clock::duration time_on_the_wire(const Sending& sending, Clock::time_point started) const;
  size_t send_some(Sending& sending);

  Context& context_;
  Owner& owner_;
  const std::unique_ptr<Pipe> pipe_;
  const bool express_;

  std::mutex mutex_;
  std::deque<Outgoing> queue_;
  uint64_t queued_bytes_ = 0;
  bool sending_ = false;
  bool flush_wanted_ = false;
  std::optional<Sending> current_;  // only the thread that set sending_ may use it
};

}  // namespace farbuf
