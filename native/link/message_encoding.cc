// Compression on a message link. A receive must be posted with the same length as the matching send. So the destination
// asks the source to compress a window's bytes, learns the compressed size, and only then posts the receives.
#include "link/message_link.h"

namespace farbuf {
namespace {

using wire::Type;

constexpr uint64_t kLargestUncompressed = 64 << 10;

}  // namespace

bool MessageLink::would_encode(const Job& job) {
  return job.layout().size() > kLargestUncompressed && compressor.wants(job);
}

void MessageLink::ask_to_encode(Window window, NumberedSlice slice) {
  const Arrival& arrival = *window.arrival;
  slice.number = ++last_asked_;
  Bytes body(sizeof slice);
  std::memcpy(body.data(), &slice, sizeof slice);
  send_quickly({.type = arrival.own_request ? Type::EncodeRead : Type::EncodeWrite, .id = arrival.id}, body);
  asked_.push_back({std::move(window), slice});
}

void MessageLink::on_encode(const wire::Header& header, const Bytes& body) {
  auto slice = Reader(body).read<NumberedSlice>();
  JobPtr job = find_source(header.id, header.type == Type::EncodeRead);
  if (slice.length == 0 || slice.length > FARBUF_STAGING_BYTES ||
      (job && !job->layout().contains(slice.position, slice.length)))
    throw Error(Code::Protocol, "a slice to encode lies outside its transfer");
  // The peer keeps at most kMostAsked requests open. If it sends one more, it must have abandoned the oldest.
  if (encodings_.size() == kMostAsked) encodings_.pop_front();
  encodings_.push_back({std::move(job), slice});
}

// Compresses one byte range that the peer asked for. It stops after one, so that the queues are polled between ranges.
// Returns false if no request is waiting.
bool MessageLink::encode_next() {
  auto is_waiting = [](const Encoding& encoding) { return encoding.encoded.size == 0; };
  std::erase_if(encodings_,
                [&](const Encoding& encoding) { return !is_waiting(encoding) && encoding.job->finished(); });
  auto next = std::ranges::find_if(encodings_, is_waiting);
  if (next == encodings_.end()) return false;
  if (next->job && would_encode(*next->job)) {
    Timed timed(copying_);
    next->encoded = compressor.encode(context_.outbound, *next->job, next->slice.position, next->slice.length);
    next->encoded.leave_staging(next->encoded.size);
  }
  send_quickly({.type = Type::Encoded, .id = next->slice.number, .length = next->encoded.size});
  if (is_waiting(*next)) encodings_.erase(next);
  return true;
}

void MessageLink::on_encoded(const wire::Header& header) {
  auto found = std::ranges::find(asked_, header.id, [](const Asked& asked) { return asked.slice.number; });
  if (found == asked_.end()) return;  // the copy that asked for compression has ended
  if (found->is_answered || header.length >= found->slice.length)
    throw Error(Code::Protocol, "a slice was encoded twice, or is larger than its payload");
  found->is_answered = true;
  if (header.length == 0) return;
  Window& window = found->window;
  window.replaced = std::move(window.cuts);
  rails_[0].queue.carry_encoded(window, found->slice, static_cast<uint32_t>(header.length));
}

// Reads an EncodedCredit frame, and returns the window to send. The window's `job` is null if its copy has ended.
Window MessageLink::credited_encoding(const MessageQueue& queue, Reader& in) {
  Window window{.trailer = in.read<Trailer>()};
  auto number = in.read<uint64_t>();
  auto size = in.read<uint32_t>();
  auto found = std::ranges::find(encodings_, number, [](const Encoding& encoding) { return encoding.slice.number; });
  bool is_known = found != encodings_.end();
  if (size == 0 || size > (queue.largest_window() - 1) * queue.table().frame_bytes ||
      (is_known && size != found->encoded.size))
    throw Error(Code::Protocol, "a credit does not match the slice that was encoded");
  queue.carry_encoded(window, is_known ? found->slice : NumberedSlice{}, size);
  if (!is_known) return window;
  window.job = std::move(found->job);
  window.encoded = std::move(found->encoded);
  encodings_.erase(found);
  return window;
}

// Tells the compression policy how long the NIC took to send a window. Time spent staging and compressing is left out.
// Otherwise compressing would make the link look slow, and the policy would never turn compression off.
void MessageLink::note_sent(Rail& rail, const Window& window) {
  auto now = Clock::now() - copying_;
  auto time = now - std::exchange(rail.sending_since, now);
  if (!window.job || window.job->compression == Compression::Never) return;
  uint64_t wire_bytes = uint64_t{window.frames} * rail.queue.table().frame_bytes;
  if (wire_bytes > kLargestUncompressed) compressor.policy.note_sent(wire_bytes, time);
}

}  // namespace farbuf
