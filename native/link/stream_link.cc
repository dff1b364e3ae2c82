#include "link/stream_link.h"

namespace farbuf {
namespace {

using wire::Type;

constexpr uint64_t kExpressBytes = 64 << 10;
constexpr uint64_t kSmallestStripe = 512 << 10;

bool is_small(const JobPtr& job) { return job->layout().size() <= kExpressBytes; }

void add_payload(Outgoing& frame, wire::Header header, JobPtr job, uint64_t position, uint64_t length) {
  header.subject = frame.position = position;
  header.length = frame.length = length;
  frame.job = std::move(job);
  append(frame.head, header);
}

}  // namespace

StreamLink::StreamLink(Context& context, Ticket ticket, Pipes pipes) : Link(context, ticket, std::move(pipes)) {
  if (lanes_.size() < 2) throw Error(Code::Invalid, "a stream link needs at least two streams");
}

// A small write's payload follows its request at once, on the express lane.
void StreamLink::attach(Request& request, Outgoing& frame) {
  if (request.job && !is_small(request.job)) request.striped = Clock::now();
  if (request.order.type != Type::Write || !is_small(request.job)) return;
  add_payload(frame, {.type = Type::WriteData, .id = request.id}, request.job, 0, request.job->layout().size());
}

void StreamLink::after_sending(const Request& request) {
  if (request.order.type == Type::Write && !is_small(request.job))
    stripe({.type = Type::WriteData, .id = request.id}, request.job);
}

void StreamLink::serve_read(uint64_t id, const JobPtr& job) {
  wire::Header header{.type = Type::ReadData, .id = id};
  if (!is_small(job)) return stripe(header, job);
  Outgoing frame;
  add_payload(frame, header, job, 0, job->layout().size());
  express().enqueue(std::move(frame));
  express().flush();
}

// Queues a large payload as slices, and wakes at most one data lane per slice. The lanes take slices with next_bulk().
void StreamLink::stripe(wire::Header header, const JobPtr& job) {
  uint64_t size = job->layout().size(), lanes = lanes_.size() - 1;
  uint64_t per_lane = (size / lanes + FARBUF_CHECKSUM_BLOCK) / FARBUF_CHECKSUM_BLOCK * FARBUF_CHECKSUM_BLOCK;
  uint64_t stripe_bytes = std::clamp<uint64_t>(per_lane, kSmallestStripe, FARBUF_STAGING_BYTES);
  bulk_.push(job, header, stripe_bytes);
  for (uint64_t wanted = std::min(lanes, (size + stripe_bytes - 1) / stripe_bytes); wanted > 0; wanted--) {
    lanes_[1 + next_lane_++ % lanes]->flush();
  }
}

std::optional<Outgoing> StreamLink::next_bulk() {
  auto slice = bulk_.take();
  if (!slice) return std::nullopt;
  Outgoing frame;
  add_payload(frame, slice->task, slice->job, slice->position, slice->length);
  return frame;
}

void StreamLink::on_own_frame(Lane& lane, const wire::Header& header) {
  JobPtr job;
  if (header.type == Type::WriteData) {
    job = find_served(header.id, Type::Write, !lane.express());
  } else if (header.type == Type::ReadData) {
    RequestPtr request = find_request(header.id);
    if (request && request->order.type == Type::Read) job = request->job;
  } else {
    throw Error(Code::Protocol, "a frame is of a type that stream links do not carry");
  }
  if (header.body_size > 0) {
    lane.receive_encoded(job, header.subject, header.length, header.body_size);
  } else {
    lane.receive_payload(job, header.subject, header.length);
  }
  if (!lane.express()) note_progress();
}

}  // namespace farbuf
