// Opening and closing a link, and the frames common to all links.
#include "link/link.h"

#include <random>

#include "base/platform.h"

namespace farbuf {

using wire::Type;

static uint64_t random_origin() {
  std::random_device random;
  return uint64_t{random()} << 32 | random() | 1;
}

Link::Link(Context& context, Ticket ticket, Pipes pipes)
    : context_(context), ticket_(ticket), origin_(random_origin()) {
  for (auto& pipe : pipes) lanes_.push_back(std::make_unique<Lane>(context, *this, std::move(pipe), lanes_.empty()));
}

void Link::start(const LinkOptions& options, Unanswered unanswered) {
  unanswered_ = std::move(unanswered);
  options_ = options;
  is_loopback = options.loopback;
  auto bulk_lanes = static_cast<unsigned>(std::max<size_t>(lanes_.size() - 1, 1));
  compressor.policy.assume({is_loopback, bulk_lanes, platform::usable_cores()});
  for (auto& lane : lanes_) lane->start_receiving();
}

// Refuses a copy that carries a notification if the peer has yet to confirm an earlier notification on another link.
// The planner then waits for that confirmation, so that notifications stay in order.
bool Link::accepts(const Order& order) {
  if (order.message.empty() || *unanswered_ == 0) return open_;
  std::lock_guard lock(mutex_);
  return open_ && *unanswered_ == promised_.sent - promised_.answered;
}

NotificationCounts Link::notification_counts() {
  std::lock_guard lock(mutex_);
  return promised_;
}

void Link::send(wire::Header header, std::span<const uint8_t> body) {
  express().enqueue({wire::frame(header, body)});
  express().flush();
}

void Link::on_frame(Lane& lane, const wire::Header& header) {
  if (header.type >= Type::WriteData) return on_own_frame(lane, header);
  if (!lane.express()) throw Error(Code::Protocol, "a control frame came on a data lane");
  Bytes body = lane.receive_body(header.body_size);
  switch (header.type) {
    case Type::Done:
      return on_done(header, std::move(body));
    case Type::Cancel:
      return on_cancel(header.id);
    case Type::Progress:
      return note_progress();
    default:
      return on_request(header, std::move(body));
  }
}

Copier::Progress Link::progress_reporter() {
  return [link = self()] {
    link->note_progress();
    if (link->reported_.idle() < Milliseconds(100)) return;
    link->reported_.touch();
    link->send({.type = Type::Progress});
  };
}

void Link::close(const Status& why) {
  std::unique_lock lock(mutex_);
  if (!closed_.ok()) return;
  closed_ = why;
  open_ = false;
  // Sort the requests by id, which is the order of sending, since notifications must be resent in that order.
  std::multimap<uint64_t, RequestPtr> requests;
  for (auto& [ticket, request] : unsettled_) requests.emplace(request->id, request);
  for (auto& [id, request] : requests) {
    if (is_promised(*request)) keep_promise(*request, why);
  }
  count_answered(promised_.sent - promised_.answered);
  auto served = std::exchange(served_, {});
  auto abandoned = std::pair(std::exchange(backlog_, {}), std::exchange(in_flight_, {}));
  lock.unlock();

  seen_.notify_all();
  for (auto& lane : lanes_) lane->shut_down();
  context_.events.push({Event::Kind::Closed, ticket_, why});
  for (auto& [id, entry] : served) entry.job->finish(why);
  for (auto& [id, request] : requests) fail(request, why);
  on_closed();
}

}  // namespace farbuf
