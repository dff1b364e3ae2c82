#include "base/polling.h"
#include "link/lane.h"
#include "link/vectors.h"

namespace farbuf {
namespace {

// A lane that has been idle for this long releases its thread. The engine's Watcher then polls the lane's socket.
constexpr Milliseconds kParkAfter{2000};

void check_slice(const JobPtr& job, uint64_t position, uint64_t length) {
  if (length == 0 || length > FARBUF_STAGING_BYTES) throw Error(Code::Protocol, "a data frame has an impossible size");
  if (job && !job->layout().contains(position, length))
    throw Error(Code::Protocol, "a data frame lies outside its transfer");
}

}  // namespace

Lane::Lane(Context& context, Owner& owner, std::unique_ptr<Pipe> pipe, bool express)
    : context_(context), owner_(owner), pipe_(std::move(pipe)), express_(express) {}

void Lane::start_receiving() {
  context_.watcher.when_readable(pipe_->socket(), [this, owner = owner_.shared_from_this()] {
    context_.threads.run([this, owner] {
      Status status = attempt([&] { receive_frames(); });
      if (!status.ok()) owner->close(status);
    });
  });
}

void Lane::receive_frames() {
  for (wire::Header header{}; await_header(header);) owner_.on_frame(*this, header);
  pipe_->rest();
  start_receiving();
}

bool Lane::await_header(wire::Header& header) {
  iovec vector{&header, sizeof header};
  size_t received = 0;
  auto arrived = [&] { return (received = pipe_->receive_some({&vector, 1})) > 0; };
  while (!poll_for(polling(), arrived)) {
    if (!pipe_->wait_readable(kParkAfter)) return false;
  }
  pipe_->receive_all(reinterpret_cast<char*>(&header) + received, sizeof header - received);
  return true;
}

Bytes Lane::receive_body(uint32_t size) {
  if (size > limits::kFrameBodyBytes) throw Error(Code::Protocol, "a frame is too large");
  // Grow the buffer as bytes arrive, so that a false size in a header cannot force a large allocation.
  constexpr size_t kStep = 1 << 20;
  Bytes body;
  while (body.size() < size) {
    size_t step = std::min(kStep, size - body.size());
    body.resize(body.size() + step);
    pipe_->receive_all(body.data() + body.size() - step, step, polling());
  }
  return body;
}

void Lane::receive_encoded(const JobPtr& job, uint64_t position, uint64_t length, uint32_t encoded_size) {
  check_slice(job, position, length);
  if (encoded_size >= length) throw Error(Code::Protocol, "a compressed frame is larger than its payload");
  StagingPool::Loan staging;
  if (!job || (coder_of(*job) == Coder::Device && !context_.inbound.borrow_for(*job, staging)))
    return discard(encoded_size);
  auto encoded = staging ? EncodedSlice(std::move(staging)) : EncodedSlice(encoded_size);
  for (auto hold_until = Clock::now() + limits::kStagingTimeout; encoded.size < encoded_size;) {
    iovec rest{encoded.data() + encoded.size, encoded_size - encoded.size};
    size_t received = pipe_->receive_some({&rest, 1});
    encoded.size += received;
    if (received > 0) {
      owner_.note_progress();
    } else if (!encoded.is_staged() || !pipe_->wait_readable(time_until(hold_until))) {
      encoded.leave_staging(encoded_size);
      pipe_->wait_for_bytes();
    }
  }
  if (decode_slice(context_.inbound, *job, position, length, encoded.bytes(), encoded.is_staged()))
    job->advance(length);
}

void Lane::receive_payload(const JobPtr& job, uint64_t position, uint64_t length) {
  check_slice(job, position, length);
  if (!job) return discard(length);
  const Layout& layout = job->layout();
  uint64_t taken = layout.memory().cpu_reachable() ? receive_in_place(*job, position, length)
                                                   : receive_staged(*job, position, length);
  return taken == length ? job->advance(length) : discard(length - taken);
}

uint64_t Lane::receive_staged(Job& job, uint64_t position, uint64_t length) {
  const Layout& layout = job.layout();
  uint64_t taken = 0;
  for (StagingPool::Loan buffer; context_.inbound.borrow_for(job, buffer); pipe_->wait_for_bytes()) {
    auto hold_until = Clock::now() + limits::kStagingTimeout;
    uint64_t held = 0;
    while (taken + held < length) {
      iovec rest{buffer->data() + held, length - taken - held};
      size_t received = pipe_->receive_some({&rest, 1});
      if (received == 0 && !pipe_->wait_readable(time_until(hold_until))) break;
      held += received;
    }
    if (held > 0) job.try_touch([&] { layout.memory().write(layout, position + taken, held, buffer->data()); });
    buffer.reset();
    taken += held;
    if (taken == length) break;
    if (held > 0 && !express_) owner_.note_progress();
  }
  return taken;
}

uint64_t Lane::receive_in_place(Job& job, uint64_t position, uint64_t length) {
  uint64_t landed = 0;
  while (landed < length) {
    size_t received = 0;
    bool open = job.touch([&] {
      Vectors vectors;
      vectors.add(job.layout().span(position + landed, length - landed));
      received = pipe_->receive_some(vectors);
    });
    if (!open) break;
    if (received == 0) pipe_->wait_for_bytes();
    if (received > 0 && !express_) owner_.note_progress();
    landed += received;
  }
  return landed;
}

void Lane::discard(uint64_t length) {
  char scrap[32 << 10];
  while (length > 0) {
    uint64_t step = std::min<uint64_t>(length, sizeof scrap);
    pipe_->receive_all(scrap, step);
    length -= step;
  }
}

}  // namespace farbuf
