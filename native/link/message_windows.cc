// Granting, sending and receiving windows on a message link, and recreating its queues.
#include "link/message_link.h"

namespace farbuf {
namespace {

using wire::Type;

bool has_stopped(const MessageQueue::Direction& direction) {
  return std::ranges::any_of(direction.posted, [](const Window& window) { return window.job->failed(); });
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
  bool all_down = std::ranges::all_of(rails_, [](const Rail& rail) { return rail.state == Rail::State::Down; });
  while (!arrivals_.empty()) {
    auto arrival = arrivals_.front();
    if (all_down) arrival->job->finish(rails_[0].why_down);
    Window window{.job = arrival->job, .arrival = arrival, .hold = arrival->job->hold()};
    if (!window.hold) {
      arrivals_.pop_front();
      continue;
    }
    Rail* rail = emptiest_rail();
    if (!rail) return;

    auto& ready = arrival->pending;
    size_t count = 0;
    for (; count < ready.size() || !arrival->cutter.done(); count++) {
      if (count == ready.size()) ready.push_back(arrival->cutter.next());
      uint32_t frames = window.frames + rail->queue.frames_of(ready[count]);
      if (frames > rail->queue.largest_window()) break;
      window.frames = frames;
    }
    if (window.frames > rail->queue.room(rail->queue.inbound)) return;
    window.cuts.assign(ready.begin(), ready.begin() + static_cast<ptrdiff_t>(count));
    ready.erase(ready.begin(), ready.begin() + static_cast<ptrdiff_t>(count));
    last_trailer_.number++;
    window.trailer = last_trailer_;
    arrival->windows++;
    arrival->waiting = false;
    arrivals_.pop_front();
    enqueue(arrival);

    Bytes credit;
    append(credit, window.trailer);
    for (const Cut& cut : window.cuts) append(credit, cut);
    if (Status status = attempt([&] { rail->queue.post_receives(std::move(window)); }); !status.ok()) {
      fail_and_renew(*rail, arrival->job, status);
      continue;
    }
    Type type = arrival->own_request ? Type::ReadCredit : Type::WriteCredit;
    send({.type = type, .id = arrival->id, .subject = rail->index, .length = rail->generation}, credit);
  }
}

void MessageLink::on_credit(Rail& rail, const wire::Header& header, const Bytes& body) {
  JobPtr job;
  if (header.type == Type::ReadCredit) {
    job = find_served(header.id, Type::Read);
  } else if (RequestPtr request = find_request(header.id); request && request->order.type == Type::Write) {
    job = request->job;
  }
  if (!job) return renew(rail, rail.generation + 1);  // clears the peer's posted receives

  Reader in(body);
  Window window{job, in.read<Trailer>()};
  const farbuf_queue& table = rail.queue.table();
  uint64_t size = job->layout().size();
  for (size_t left = (body.size() - sizeof(Trailer)) / sizeof(Cut); left > 0; left--) {
    const Cut& cut = window.cuts.emplace_back(in.read<Cut>());
    bool inside = cut.length > 0 && cut.position <= size && cut.length <= size - cut.position;
    window.frames += rail.queue.frames_of(cut);
    if (!inside || cut.length > table.message_frames * table.frame_bytes ||
        window.frames > rail.queue.largest_window()) {
      throw Error(Code::Protocol, "a credit lies outside its transfer or its window");
    }
  }
  if (rail.credits.size() >= table.depth) throw Error(Code::Protocol, "more credit came than a queue holds");
  rail.credits.push_back(std::move(window));
}

void MessageLink::send_credited(Rail& rail) {
  while (!rail.credits.empty() && rail.credits.front().frames <= rail.queue.room(rail.queue.outbound)) {
    Window window = std::move(rail.credits.front());
    rail.credits.pop_front();
    JobPtr job = window.job;
    if (!(window.hold = job->hold())) return renew(rail, rail.generation + 1);
    if (Status status = attempt([&] { rail.queue.post_sends(std::move(window)); }); !status.ok())
      return fail_and_renew(rail, job, status);
  }
}

// Unpacks completed windows. Returns false if one has the wrong trailer.
bool MessageLink::land(Rail& rail) {
  while (MessageQueue::completed(rail.queue.inbound)) {
    if (!rail.queue.whole(rail.queue.inbound.posted.front())) return false;
    Window window = MessageQueue::take(rail.queue.inbound);
    window.job->try_touch([&] { rail.queue.unpack(window); });
    if (--window.arrival->windows == 0 && !window.arrival->has_more()) conclude(*window.arrival);
  }
  return true;
}

// Returns whether anything happened.
bool MessageLink::step(Rail& rail) {
  MessageQueue& queue = rail.queue;
  send_credited(rail);
  if (queue.inbound.posted.empty() && queue.outbound.posted.empty()) return false;

  auto overdue = Clock::now() - Milliseconds(queue.table().patience_ms);  // read before polling, which may be delayed
  MessageQueue::Failure failure;
  bool moved = queue.poll(failure);
  if (moved) note_progress();
  while (MessageQueue::completed(queue.outbound)) {
    uint64_t number = MessageQueue::take(queue.outbound).trailer.number;
    send_credited(rail);
    // Tell the peer that the last window was sent: with nothing after it, only a timeout can reveal a loss.
    if (queue.outbound.posted.empty())
      send({.type = Type::Sent, .id = number, .subject = rail.index, .length = rail.generation});
  }
  bool in_step = land(rail);
  bool silent = !queue.inbound.posted.empty() && queue.inbound.posted.front().trailer.number <= rail.sent_through &&
                queue.inbound.moved < overdue;

  if (!in_step || silent) {
    fail_and_renew(rail, oldest(queue.inbound), {Code::NoPath, "a message was lost"});
  } else if (!failure.status.ok()) {
    fail_and_renew(rail, oldest(failure.receiving ? queue.inbound : queue.outbound), failure.status);
  } else if (!queue.outbound.posted.empty() && queue.outbound.moved < overdue) {
    fail_and_renew(rail, oldest(queue.outbound), {Code::NoPath, "messages did not leave the device"});
  } else if (has_stopped(queue.inbound) || has_stopped(queue.outbound)) {
    renew(rail, rail.generation + 1);
  } else {
    return moved;
  }
  return true;
}

// The job's holds delay its failure until the queue is destroyed, so the copy can safely be retried on another path.
void MessageLink::fail_and_renew(Rail& rail, JobPtr job, const Status& why) {
  if (job) job->finish(why);
  renew(rail, rail.generation + 1);
}

// Recreates a queue. Either end may start, or both at once. Each sends Renew with its address, connects, and sends
// Ready.
void MessageLink::renew(Rail& rail, uint64_t generation) {
  for (Window& window : rail.queue.inbound.posted) {
    window.arrival->pending.insert(window.arrival->pending.end(), window.cuts.begin(), window.cuts.end());
    window.arrival->windows--;
    if (!window.job->finished()) enqueue(window.arrival);
  }
  rail.credits.clear();
  rail.generation = generation;
  rail.state = Rail::State::AwaitingAddress;
  Bytes address;
  Status status = rail.queue.destroy();
  if (status.ok()) status = attempt([&] { address = rail.queue.create(); });
  tell(rail, Type::Renew, status, address);
  if (!status.ok()) go_down(rail, status);
}

void MessageLink::on_renewal(Rail& rail, const wire::Header& header, const Bytes& body) {
  bool address = header.type == Type::Renew;
  if (address && header.length > rail.generation) renew(rail, header.length);
  if (header.length != rail.generation ||
      rail.state != (address ? Rail::State::AwaitingAddress : Rail::State::AwaitingReady))
    return;
  if (header.status != Code::Ok)
    return go_down(rail, {Code::NoPath, "at the other end, " + std::string(body.begin(), body.end())});
  rail.state = address ? Rail::State::AwaitingReady : Rail::State::Up;
  if (!address) return;
  Status status = attempt([&] { rail.queue.connect(body); });
  tell(rail, Type::Ready, status);
  if (!status.ok()) go_down(rail, status);
}

void MessageLink::go_down(Rail& rail, const Status& why) {
  rail.queue.destroy();
  rail.state = Rail::State::Down;
  rail.why_down = why;
  rail.went_down.touch();
}

void MessageLink::tell(const Rail& rail, Type type, const Status& status, const Bytes& body) {
  send({.type = type, .status = status.code, .subject = rail.index, .length = rail.generation},
       status.ok() ? body : Bytes(status.message.begin(), status.message.end()));
}

}  // namespace farbuf
