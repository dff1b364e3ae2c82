#include "base/platform.h"
#include "base/polling.h"
#include "link/lane.h"
#include "link/vectors.h"

namespace farbuf {
namespace {

// The limit on a lane's send queue. It is reached only if the peer exceeds the limit on requests in flight.
constexpr uint64_t kMaxQueuedBytes = 8 * limits::kWindowBytes;

uint64_t cost_of(const Outgoing& frame) { return frame.head.size() + sizeof frame; }

// Pads out a frame whose job was stopped, so that the receiver still finds the next header.
constexpr uint8_t kPadding[16 << 10] = {};

}  // namespace

void Lane::enqueue(Outgoing frame) {
  std::lock_guard lock(mutex_);
  queued_bytes_ += cost_of(frame);
  queue_.push_back(std::move(frame));
  if (queued_bytes_ > kMaxQueuedBytes) shut_down();
}

void Lane::flush() {
  std::unique_lock lock(mutex_);
  flush_wanted_ = true;
  if (std::exchange(sending_, true)) return;
  lock.unlock();
  // An express lane sends on the caller's thread until it would block, which saves waking a thread.
  if (express_) return send_frames(false);
  context_.threads.run([this, owner = owner_.shared_from_this()] { send_frames(true); });
}

void Lane::send_frames(bool may_block) {
  Status status = attempt([&] {
    while (current_ || take_next()) {
      if (send_current(may_block)) continue;
      return context_.threads.run([this, owner = owner_.shared_from_this()] { send_frames(true); });
    }
  });
  if (status.ok()) return;
  current_.reset();  // sending_ stays set, so that a broken lane never sends again
  owner_.close(status);
}

bool Lane::take_next() {
  std::unique_lock lock(mutex_);
  while (queue_.empty()) {
    flush_wanted_ = false;
    if (!express_) {
      lock.unlock();
      if (auto frame = owner_.next_bulk()) {
        current_.emplace(Sending{std::move(*frame)});
        return true;
      }
      lock.lock();
    }
    if (!flush_wanted_) return sending_ = false;
  }
  queued_bytes_ -= cost_of(queue_.front());
  current_.emplace(Sending{std::move(queue_.front())});
  queue_.pop_front();
  return true;
}

// Returns false if it would block and `may_block` is unset.
bool Lane::send_current(bool may_block) {
  Sending& sending = *current_;
  JobPtr job = sending.frame.job;
  bool may_compress = job && !express_ && job->compression != Compression::Never;
  if (may_compress && owner_.compressor.wants(*job)) compress(sending);
  uint64_t length = sending.frame.length, total = sending.frame.head.size() + sending.payload_bytes();
  bool on_device = length > 0 && sending.encoded.size == 0 && !job->layout().memory().cpu_reachable();
  if (on_device && !may_block) return false;

  auto started = may_compress ? Clock::now() : Clock::time_point();
  for (auto hold_until = started + limits::kStagingTimeout; sending.sent < total;) {
    if (on_device && !sending.staged) {
      auto before = Clock::now();
      stage(sending);
      hold_until = Clock::now() + limits::kStagingTimeout;
      started += Clock::now() - before;  // exclude staging time, or a slow device would look like a slow link
    }
    size_t sent = 0;
    poll_for(may_block ? polling() : Clock::duration::zero(), [&] { return (sent = send_some(sending)) > 0; });
    sending.sent += sent;
    if (sent > 0 && !express_) owner_.note_progress();
    if (sent > 0) continue;
    if (!may_block) return false;
    // The socket is full. Keep the staging buffer while waiting for room, but release the buffer at `hold_until`.
    // Waiting on the socket is enough, since staged payload never goes through a RingPipe.
    bool holds_staging = sending.staged || sending.encoded.is_staged();
    if (holds_staging && pipe_->socket().wait_writable(time_until(hold_until))) continue;
    sending.staged.reset();
    sending.encoded.leave_staging(sending.encoded.size);
    pipe_->wait_writable();
  }
  if (may_compress) owner_.compressor.policy.note_sent(total, time_on_the_wire(sending, started));
  auto on_sent = std::move(sending.frame.on_sent);
  current_.reset();
  if (on_sent) on_sent();
  if (job) job->advance(length);  // does nothing if the job has failed
  return true;
}

void Lane::stage(Sending& sending) {
  Job& job = *sending.frame.job;
  uint64_t from = sending.staged_from = sending.payload_sent();
  auto fill = [&] {
    auto started = Clock::now();
    uint64_t length = sending.frame.length - from;
    job.layout().memory().read(job.layout(), sending.frame.position + from, length, sending.staged->data());
    if (!express_ && coder_of(job) == Coder::Device)
      owner_.compressor.policy.note_staged(length, Clock::now() - started);
  };
  // If `fill` did not run, drop the buffer: it still holds another transfer's bytes.
  if (context_.outbound.borrow_for(job, sending.staged) && !job.try_touch(fill)) sending.staged.reset();
}

void Lane::compress(Sending& sending) {
  Outgoing& frame = sending.frame;
  sending.encoded = owner_.compressor.encode(context_.outbound, *frame.job, frame.position, frame.length);
  auto body_size = static_cast<uint32_t>(sending.encoded.size);
  if (body_size == 0) return;
  std::memcpy(&frame.head[offsetof(wire::Header, body_size)], &body_size, sizeof body_size);
  frame.job->saved += frame.length - body_size;
}

// Estimates how long a frame took to send. The elapsed time can be too short, since a socket buffers megabytes even on
// a slow link. So this returns at least the time that the frame would take at the kernel's measured delivery rate.
Clock::duration Lane::time_on_the_wire(const Sending& sending, Clock::time_point started) const {
  double rate = owner_.is_loopback ? 0 : platform::delivery_rate(pipe_->socket().fd());
  std::chrono::duration<double> draining(rate > 0 ? static_cast<double>(sending.sent) / rate : 0);
  return std::max(Clock::now() - started, std::chrono::duration_cast<Clock::duration>(draining));
}

size_t Lane::send_some(Sending& sending) {
  Outgoing& frame = sending.frame;
  uint64_t done = sending.payload_sent(), head_sent = sending.sent - done, left = sending.payload_bytes() - done;
  Vectors vectors;
  vectors.add(frame.head.data() + head_sent, frame.head.size() - head_sent);

  size_t sent = 0;
  auto send = [&] { sent = pipe_->send_some(vectors, sending.sent == 0 ? frame.passed.get() : -1); };
  auto send_in_place = [&] {
    vectors.add(frame.job->layout().span(frame.position + done, left));
    send();
  };
  if (sending.encoded.size > 0) {
    vectors.add(sending.encoded.data() + done, left);
  } else if (sending.staged) {
    vectors.add(sending.staged->data() + (done - sending.staged_from), left);
  } else if (left > 0 && frame.job->layout().memory().cpu_reachable() && frame.job->touch(send_in_place)) {
    return sent;
  } else {
    vectors.add(kPadding, std::min<uint64_t>(left, sizeof kPadding));
  }
  send();
  return sent;
}

}  // namespace farbuf
