// Gives credit for windows on a message link, and sends and receives their messages.
#include "link/message_link.h"

namespace farbuf {
namespace {

using wire::Type;

// Whether a failed transfer still has a window posted after the `drain` time. If so, the queue must be destroyed.
bool must_be_fenced(MessageQueue::Direction& direction, Milliseconds drain) {
  return std::ranges::any_of(direction.posted, [&](Window& window) {
    if (!window.job || !window.job->failed()) return false;
    window.drained_by = std::min(window.drained_by, Clock::now() + drain);
    return Clock::now() >= window.drained_by;
  });
}

JobPtr oldest(const MessageQueue::Direction& direction) {
  return direction.posted.empty() ? nullptr : direction.posted.front().job;
}

}  // namespace

void MessageLink::enqueue(const std::shared_ptr<Arrival>& arrival) {
  if (arrival->has_more() && !std::exchange(arrival->waiting, true)) arrivals_.push_back(arrival);
}

MessageLink::Rail* MessageLink::emptiest_rail() {
  Rail* best = nullptr;
  for (Rail& rail : rails_) {
    if (rail.state == Rail::State::Up && (!best || rail.queue.inbound.frames < best->queue.inbound.frames))
      best = &rail;
  }
  return best;
}

// Posts receives and grants credit, one window per transfer in round-robin order.
void MessageLink::grant() {
  if (std::ranges::all_of(rails_, [](const Rail& rail) { return rail.state == Rail::State::Down; })) {
    for (const Asked& asked : asked_) asked.window.job->finish(rails_[0].why_down);
    for (const auto& arrival : arrivals_) arrival->job->finish(rails_[0].why_down);
  }
  while (grant_asked() || grant_next()) continue;
}

// Gives credit for the oldest window that the sender was asked to compress. Returns false if there is no such window,
// if the sender has not answered yet, or if no queue has room.
bool MessageLink::grant_asked() {
  if (asked_.empty()) return false;
  Window& window = asked_.front().window;
  if (auto hold = window.job->hold()) {
    Rail* rail = emptiest_rail();
    if (!asked_.front().is_answered || !rail || window.frames > rail->queue.room(rail->queue.inbound)) return false;
    window.hold = std::move(hold);
    post_and_grant(*rail, std::move(window));
  }
  asked_.pop_front();
  return true;
}

bool MessageLink::grant_next() {
  if (arrivals_.empty()) return false;
  auto arrival = arrivals_.front();
  auto hold = arrival->job->hold();
  if (!hold || arrival->source == SourceState::Stopped) {
    arrivals_.pop_front();
    return true;
  }
  Rail* rail = emptiest_rail();
  if (!rail) return false;

  Window window{.job = arrival->job, .arrival = arrival};
  auto& ready = arrival->pending;
  for (size_t count = 0; count < ready.size() || !arrival->cutter.done(); count++) {
    if (count == ready.size()) ready.push_back(arrival->cutter.next());
    uint32_t frames = window.frames + rail->queue.frames_of(ready[count]);
    if (frames > window_frames_) break;
    window.frames = frames;
    window.cuts.push_back(ready[count]);
  }
  NumberedSlice slice = arrival->source == SourceState::WouldEncode ? staged_slice(window.cuts) : NumberedSlice{};
  bool asks = slice.length > 0;
  // A window that the source has already compressed gets room in the queue before any new window does.
  bool fits = window.frames <= rail->queue.room(rail->queue.inbound) && (asked_.empty() || !asked_.front().is_answered);
  if (asks ? asked_.size() == kMostAsked : !fits) return false;

  ready.erase(ready.begin(), ready.begin() + std::ssize(window.cuts));
  arrival->windows++;
  arrival->waiting = false;
  arrivals_.pop_front();
  enqueue(arrival);
  if (asks) {
    ask_to_encode(std::move(window), slice);
  } else {
    window.hold = std::move(hold);
    post_and_grant(*rail, std::move(window));
  }
  return true;
}

void MessageLink::post_and_grant(Rail& rail, Window window) {
  auto arrival = window.arrival;
  last_trailer_.number++;
  window.trailer = last_trailer_;
  Bytes credit;
  append(credit, window.trailer);
  Type type = arrival->own_request ? Type::ReadCredit : Type::WriteCredit;
  if (window.encoded_size > 0) {
    type = Type::EncodedCredit;
    append(credit, window.slice.number);
    append(credit, window.encoded_size);
  } else {
    for (const Cut& cut : window.cuts) append(credit, cut);
  }
  if (Status status = attempt([&] { rail.queue.post_receives(std::move(window)); }); !status.ok())
    return fail_and_renew(rail, arrival->job, status);
  send_quickly({.type = type, .id = arrival->id, .subject = rail.index, .length = rail.generation}, credit);
}

void MessageLink::on_credit(Rail& rail, const wire::Header& header, const Bytes& body) {
  if (rail.credits.size() >= rail.queue.table().depth)
    throw Error(Code::Protocol, "more credit came than a queue holds");
  Reader in(body);
  rail.credits.push_back(header.type == Type::EncodedCredit
                             ? credited_encoding(rail.queue, in)
                             : credited_cuts(rail.queue, find_source(header.id, header.type == Type::ReadCredit), in));
}

Window MessageLink::credited_cuts(const MessageQueue& queue, JobPtr job, Reader& in) {
  Window window{job, in.read<Trailer>()};
  const farbuf_queue& table = queue.table();
  while (in.left() >= sizeof(Cut)) {
    const Cut& cut = window.cuts.emplace_back(in.read<Cut>());
    bool inside = cut.length > 0 && (!job || job->layout().contains(cut.position, cut.length));
    window.frames += queue.frames_of(cut);
    if (!inside || cut.length > table.message_frames * table.frame_bytes || window.frames > queue.largest_window())
      throw Error(Code::Protocol, "a credit lies outside its transfer or its window");
  }
  return window;
}

void MessageLink::send_credited(Rail& rail) {
  while (!rail.credits.empty() && rail.credits.front().frames <= rail.queue.room(rail.queue.outbound)) {
    Window window = std::move(rail.credits.front());
    rail.credits.pop_front();
    if (window.job && !(window.hold = window.job->hold())) window.job = nullptr;
    JobPtr job = window.job;
    // If the transfer has stopped, the peer still has receives posted for it. Send zeros to complete those
    // receives. Recreate the queue instead if `drain_ms` is 0, or if the peer speaks version 1 of the data protocol and
    // so would take the zeros for payload.
    if (!job && (rail.queue.table().drain_ms == 0 || options_.version < 2)) return renew(rail, rail.generation + 1);
    auto state = !job ? SourceState::Stopped : would_encode(*job) ? SourceState::WouldEncode : SourceState::Raw;
    if (rail.queue.outbound.posted.empty()) rail.sending_since = Clock::now() - copying_;
    Timed timed(copying_);
    if (Status status = attempt([&] { rail.queue.post_sends(std::move(window), state); }); !status.ok())
      return fail_and_renew(rail, job, status);
  }
}

// Unpacks completed windows. Returns false if one has the wrong trailer.
bool MessageLink::land(Rail& rail) {
  while (MessageQueue::completed(rail.queue.inbound)) {
    if (!rail.queue.whole(rail.queue.inbound.posted.front())) return false;
    Window window = MessageQueue::take(rail.queue.inbound);
    window.arrival->source = rail.queue.source_state(window);
    if (window.arrival->source == SourceState::Stopped) continue;  // the source sends its error on the socket
    Timed timed(copying_);
    if (window.encoded_size > 0) {
      decode_slice(context_.inbound, *window.job, window.slice.position, window.slice.length,
                   {window.staging, window.encoded_size});
    } else {
      window.job->try_touch([&] { rail.queue.unpack(window); });
    }
    if (--window.arrival->windows == 0 && !window.arrival->has_more()) conclude(*window.arrival);
  }
  return true;
}

// Sends, polls and unpacks on one queue, and recreates it after a fault. Returns whether anything happened.
bool MessageLink::step(Rail& rail) {
  MessageQueue& queue = rail.queue;
  send_credited(rail);
  if (queue.inbound.posted.empty() && queue.outbound.posted.empty()) return false;

  // Read the clock before polling, so that a slow poll() does not make a message look overdue.
  auto overdue = Clock::now() - Milliseconds(queue.table().patience_ms);
  MessageQueue::Failure failure;
  bool moved = queue.poll(failure);
  if (moved) note_progress();
  while (MessageQueue::completed(queue.outbound)) {
    Window sent = MessageQueue::take(queue.outbound);
    note_sent(rail, sent);
    send_credited(rail);
    // Tell the peer that the last posted window was sent. No later message would reveal a loss in that window, so the
    // peer starts a timeout for it.
    if (queue.outbound.posted.empty())
      send_quickly({.type = Type::Sent, .id = sent.trailer.number, .subject = rail.index, .length = rail.generation});
  }
  bool in_step = land(rail);
  bool silent = !queue.inbound.posted.empty() && queue.inbound.posted.front().trailer.number <= rail.sent_through &&
                queue.inbound.moved < overdue;
  Milliseconds drain(queue.table().drain_ms);

  if (!in_step || silent) {
    fail_and_renew(rail, oldest(queue.inbound), {Code::NoPath, "a message was lost"});
  } else if (!failure.status.ok()) {
    fail_and_renew(rail, oldest(failure.receiving ? queue.inbound : queue.outbound), failure.status);
  } else if (!queue.outbound.posted.empty() && queue.outbound.moved < overdue) {
    fail_and_renew(rail, oldest(queue.outbound), {Code::NoPath, "messages did not leave the device"});
  } else if (must_be_fenced(queue.inbound, drain) || must_be_fenced(queue.outbound, drain)) {
    renew(rail, rail.generation + 1);
  } else {
    return moved;
  }
  return true;
}

}  // namespace farbuf
