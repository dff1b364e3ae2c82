// Handles a message link's frames, and runs the thread that polls the link's queues while they are busy.
#include "link/message_link.h"

#include <random>

namespace farbuf {
namespace {

using wire::Type;
using Microseconds = std::chrono::microseconds;

// The delay before trying again to recreate a queue. Recreating one fails if, for example, its cable is unplugged.
constexpr Milliseconds kRetryDownAfter{5000};

// Returns how long to sleep between polls on a link that has been idle for `quiet`. `polling` is how long idle threads
// normally spin. This thread spins twice as long, to allow for a round trip. After that, the sleep grows with `quiet`.
Clock::duration pause_after(Clock::duration quiet, Clock::duration polling) {
  if (quiet < 2 * polling) return {};
  return std::clamp<Clock::duration>(quiet / 4, Microseconds(20), Milliseconds(2));
}

// The usual number of frames in a window: about a quarter of the queue's depth. The queue's slots are freed a whole
// window at a time, so four small windows keep it fuller than two large ones would.
uint32_t usual_window(const MessageQueue& queue) {
  constexpr uint32_t kLeastFrames = 256;
  const farbuf_queue& table = queue.table();
  return std::min(queue.largest_window(), std::max({table.depth / 4, table.message_frames, kLeastFrames}) + 1);
}

}  // namespace

std::shared_ptr<MessageLink> MessageLink::open(Context& context, Ticket ticket, std::vector<Descriptor> sockets,
                                               std::span<const farbuf_queue> queues) {
  Descriptor second;
  if (sockets.size() == 2) {
    second = std::move(sockets.back());
    sockets.pop_back();
  }
  auto link = std::make_shared<MessageLink>(context, ticket, std::move(sockets), queues);
  if (!second) return link;
  auto deliver = [weak = std::weak_ptr(link)](const wire::Header& header, Bytes body) {
    if (auto alive = weak.lock()) alive->take_once(alive->seen_on_shortcut_, header, std::move(body));
  };
  link->shortcut_ = std::make_shared<Shortcut>(context, std::move(second), deliver);
  link->shortcut_->start();
  return link;
}

MessageLink::MessageLink(Context& context, Ticket ticket, std::vector<Descriptor> sockets,
                         std::span<const farbuf_queue> queues)
    : Link(context, ticket, pipes_over<SocketPipe>(sockets)) {
  if (lanes_.size() != 1 || queues.empty()) throw Error(Code::Invalid, "a message link needs one socket and a queue");
  for (const farbuf_queue& queue : queues) {
    if (queue.frame_bytes != queues[0].frame_bytes || queue.message_frames != queues[0].message_frames) {
      throw Error(Code::Invalid, "the queues of a link differ in their frames or messages");
    }
    window_frames_ = std::min(window_frames_, usual_window(rails_.emplace_back(queue, rails_.size()).queue));
  }
  std::random_device random;
  last_trailer_ = {uint64_t{random()} << 32 | random(), 0};
}

Shape MessageLink::shape_of(const Job& job) const {
  return Shape::of(job.layout(), rails_[0].queue.table().frame_bytes, [this](uint64_t address) {
    std::optional<uint64_t> least;
    for (const Rail& rail : rails_) {
      const farbuf_queue& table = rail.queue.table();
      if (rail.state != Rail::State::Down)
        least = std::min(least.value_or(UINT64_MAX), table.reach(table.self, address));
    }
    return least.value_or(0);
  });
}

void MessageLink::describe_source(const Job& job, Bytes& out) {
  shape_of(job).encode(out);
  if (would_encode(job)) append(out, SourceState::WouldEncode);
}

JobPtr MessageLink::find_source(uint64_t id, bool is_read) {
  if (is_read) return find_served(id, Type::Read);
  RequestPtr request = find_request(id);
  return request && request->order.type == Type::Write ? request->job : nullptr;
}

void MessageLink::describe(Request& request) {
  if (request.order.type != Type::Write) return;
  append(request.body, uint8_t{request.order.zero_copy});
  describe_source(*request.job, request.body);
}

void MessageLink::serve_write(uint64_t id, const JobPtr& job, Reader& rest) {
  bool zero_copy = rest.read<uint8_t>();
  expect(id, false, job, rest, zero_copy);
}

void MessageLink::serve_read(uint64_t id, const JobPtr& job) {
  Bytes shape;
  describe_source(*job, shape);
  send({.type = Type::Offer, .id = id}, shape);
}

void MessageLink::expect(uint64_t id, bool own_request, const JobPtr& job, Reader& source, bool zero_copy) {
  const farbuf_queue& table = rails_[0].queue.table();
  uint64_t size = job->layout().size();
  Cutter cutter(Shape::decode(source, size), shape_of(*job), size, table.frame_bytes,
                table.message_frames * table.frame_bytes);
  if (zero_copy) {
    Arrival trial{job, id, own_request, cutter};
    while (!trial.cutter.done()) trial.cutter.next();
    if (trial.cutter.host_copies() > 0) return conclude(trial);
  }
  auto arrival = std::make_shared<Arrival>(Arrival{job, id, own_request, std::move(cutter)});
  if (source.left() > 0) arrival->source = source.read<SourceState>();
  run_on_pump([this, arrival] {
    for (Rail& rail : rails_) {
      if (rail.state == Rail::State::Down && rail.went_down.idle() > kRetryDownAfter) renew(rail, rail.generation + 1);
    }
    enqueue(arrival);
  });
}

void MessageLink::conclude(const Arrival& arrival) {
  if (arrival.job->finished()) return;
  uint64_t saved = arrival.job->saved;
  // The result is the number of host copies. Compressed data is staged at both ends, which makes two.
  Bytes result{saved > 0 ? uint8_t{2} : arrival.cutter.host_copies()};
  if (!arrival.own_request && saved > 0) send({.type = Type::Saved, .id = arrival.id, .length = saved});
  if (!arrival.own_request) set_result(arrival.id, result);
  arrival.job->finish({});
  if (arrival.own_request) send({.type = Type::Taken, .id = arrival.id}, result);
}

void MessageLink::on_own_frame(Lane& lane, const wire::Header& header) {
  Bytes body = lane.receive_body(header.body_size);
  if (header.type == Type::Offer) {
    RequestPtr request = find_request(header.id);
    if (!request || request->order.type != Type::Read) return;
    Reader source(body);
    return expect(header.id, true, request->job, source, request->order.zero_copy);
  }
  if (header.type == Type::Taken) {
    JobPtr job = find_served(header.id, Type::Read);
    if (!job || body.size() != 1) return;
    set_result(header.id, std::move(body));
    return job->finish({});
  }
  if (header.type == Type::Saved) {
    JobPtr job = find_source(header.id, false);
    if (job && header.length < job->layout().size()) job->saved = header.length;
    return;
  }
  take_once(seen_on_lane_, header, std::move(body));
}

void MessageLink::take_once(uint64_t& seen_on_socket, const wire::Header& header, Bytes body) {
  if (header.type < Type::WriteCredit || header.type > Type::EncodedCredit || header.subject >= rails_.size()) {
    throw Error(Code::Protocol, "a frame is of a type or for a queue that this link does not have");
  }
  std::lock_guard lock(taking_mutex_);
  if (++seen_on_socket <= taken_) return;
  taken_++;
  run_on_pump([this, header, body = std::move(body)] { on_pump_frame(header, body); });
}

void MessageLink::send_quickly(const wire::Header& header, const Bytes& body) {
  if (shortcut_) shortcut_->send(wire::frame(header, body));
  send(header, body);
}

void MessageLink::on_pump_frame(const wire::Header& header, const Bytes& body) {
  if (header.type == Type::EncodeWrite || header.type == Type::EncodeRead) return on_encode(header, body);
  if (header.type == Type::Encoded) return on_encoded(header);
  Rail& rail = rails_[header.subject];
  if (header.type == Type::Renew || header.type == Type::Ready) return on_renewal(rail, header, body);
  if (header.length != rail.generation || rail.state != Rail::State::Up)
    return;  // the frame is for an old queue, which has been destroyed
  if (header.type != Type::Sent) return on_credit(rail, header, body);
  rail.sent_through = header.id;
  rail.queue.inbound.moved = Clock::now();
}

void MessageLink::on_closed() {
  if (shortcut_) shortcut_->close({});
  run_on_pump([this] {
    std::lock_guard lock(inbox_mutex_);
    closing_ = true;
  });
}

void MessageLink::run_on_pump(std::function<void()> task) {
  std::unique_lock lock(inbox_mutex_);
  if (closing_) return;
  inbox_.push_back(std::move(task));
  if (std::exchange(pumping_, true)) return inbox_filled_.notify_one();
  lock.unlock();
  context_.threads.run([link = self<MessageLink>()] { link->pump(); });
}

bool MessageLink::busy() const {
  return !arrivals_.empty() || !asked_.empty() || !encodings_.empty() ||
         std::ranges::any_of(
             rails_, [](const Rail& rail) { return rail.queue.inbound.frames > 0 || rail.queue.outbound.frames > 0; });
}

void MessageLink::pump() {
  auto guarded = [this](const std::function<void()>& work) {
    if (Status status = attempt(work); !status.ok()) close(status);
  };
  for (Activity moved;;) {
    std::unique_lock lock(inbox_mutex_);
    if (inbox_.empty() && !busy()) {
      pumping_ = false;
      return;
    }
    if (auto pause = pause_after(moved.idle(), context_.polling); inbox_.empty() && pause.count() > 0)
      inbox_filled_.wait_for(lock, pause);
    auto tasks = std::exchange(inbox_, {});
    lock.unlock();

    for (const auto& task : tasks) guarded(task);
    if (closing_) return shut_down();
    guarded([&] {
      bool changed = !tasks.empty();
      for (Rail& rail : rails_) changed |= step(rail);
      changed |= encode_next();
      if (changed) moved.touch();
      // grant() gives credit, but also drops queued transfers that have been stopped. So call it on an idle link too.
      if (changed || moved.idle() > Milliseconds(10)) grant();
    });
  }
}

void MessageLink::shut_down() {
  for (Rail& rail : rails_) {
    rail.queue.destroy();
    rail.credits.clear();
  }
  arrivals_.clear();
  asked_.clear();
  encodings_.clear();
  std::unique_lock lock(inbox_mutex_);
  auto late = std::exchange(inbox_, {});
  lock.unlock();
}

}  // namespace farbuf
