// The requesting side of a link.
#include "link/link.h"

namespace farbuf {

using wire::Type;

void Link::submit(Order order) {
  auto request = std::make_shared<Request>(Request{std::move(order)});
  request->outcome.ticket = request->order.ticket;
  if (options_.version < 2) request->order.compression = Compression::Never;
  if (request->order.type == Type::Notify) {
    request->body = request->order.message;
    // Start the stall timer now. A notification that follows a copy would otherwise be timed from that copy's start.
    request->since = Clock::now();
  }
  request->local_ended = !request->order.local;

  Status status = attempt([&] {
    if (request->order.selection) wire::encode(request->body, *request->order.selection, options_.version);
    if (request->order.local) {
      auto ended = [link = self(), request](const Status& how) { link->on_local_end(request, how); };
      std::lock_guard lock(mutex_);
      request->local_ended = true;  // stays true if admit() throws
      request->job = context_.registry.admit(request->order.local, nullptr, ended);
      request->job->compression = request->order.compression;
      request->local_ended = false;
    }
    describe(*request);
  });

  std::unique_lock lock(mutex_);
  if (status.ok()) status = closed_;
  if (!request->settled) unsettled_[request->order.ticket] = request;
  if (status.ok()) backlog_.push_back(request);
  const Deadlines& deadlines = request->order.deadlines;
  last_order_ = request->since;
  lock.unlock();
  context_.watcher.check_by(deadlines.next_check(deadlines.started));
  return status.ok() ? dispatch() : fail(request, status);
}

void Link::dispatch() {
  std::vector<RequestPtr> taken;
  std::unique_lock lock(mutex_);
  while (!backlog_.empty() && in_flight_.size() < limits::kWindowRequests &&
         window_bytes_ + backlog_.front()->body.size() <= limits::kWindowBytes) {
    Request& request = *taken.emplace_back(std::move(backlog_.front()));
    backlog_.pop_front();
    if (!request.outcome.status.ok()) continue;
    request.id = ++last_sent_;
    request.cost = request.body.size();
    window_bytes_ += request.cost;
    in_flight_[request.id] = taken.back();
    wire::Header header{.type = request.order.type, .id = request.id, .subject = request.order.share};
    if (header.type == Type::Read) header.compression = static_cast<uint8_t>(request.order.compression);
    Outgoing frame = header.type == Type::Notify ? notification_frame(taken.back())
                                                 : Outgoing{wire::frame(header, std::exchange(request.body, {}))};
    attach(request, frame);
    express().enqueue(std::move(frame));
  }
  lock.unlock();
  if (taken.empty()) return;
  express().flush();
  for (const auto& request : taken) {
    if (request->id != 0) after_sending(*request);
  }
}

Link::RequestPtr Link::find_request(uint64_t id) {
  std::lock_guard lock(mutex_);
  auto found = in_flight_.find(id);
  return found == in_flight_.end() ? nullptr : found->second;
}

void Link::cancel(Ticket ticket) {
  std::unique_lock lock(mutex_);
  auto found = unsettled_.find(ticket);
  if (found == unsettled_.end()) return;
  RequestPtr request = found->second;
  lock.unlock();
  fail(request, {Code::Aborted, "the copy was cancelled"});
}

void Link::fail(const RequestPtr& request, const Status& why) {
  std::unique_lock lock(mutex_);
  if (is_promised(*request)) return keep_promise(*request, {});
  bool first = request->outcome.status.ok() && !request->settled;
  if (first) request->outcome.status = why;
  int timeouts = request->order.type == Type::Write ? 1 : Deadlines::kOwnFenceTimeouts;
  auto fence_by = request->fence_by =
      std::min(request->fence_by, Clock::now() + request->order.deadlines.fence * timeouts);
  bool tell_peer = first && request->id != 0 && !request->answered && closed_.ok();
  settle_if_ready(*request);
  lock.unlock();
  if (tell_peer) send({.type = Type::Cancel, .id = request->id});
  if (request->job) request->job->finish(why);
  context_.watcher.check_by(fence_by);
}

void Link::deliver_region(const RequestPtr& request, RegionPtr region) {
  std::lock_guard lock(mutex_);
  if (!request->settled) request->outcome.region = std::move(region);
}

void Link::on_local_end(const RequestPtr& request, const Status& status) {
  // Record the failure before the request can settle. The peer may still report success, because when a job stops in
  // the middle of a frame, the rest of that frame is sent as zeros.
  if (!status.ok()) {
    std::unique_lock lock(mutex_);  // waits until submit() has stored the job
    lock.unlock();
    fail(request, status);
  }
  std::unique_lock lock(mutex_);
  request->local_ended = true;
  settle_if_ready(*request);
  bool landed = status.ok() && request->order.type == Type::Read;
  lock.unlock();
  if (landed) on_read_landed(request->id);
  dispatch();
}

void Link::on_done(const wire::Header& header, Bytes body) {
  RequestPtr request = find_request(header.id);
  std::unique_lock lock(mutex_);
  if (!request || request->answered) throw Error(Code::Protocol, "an answer matches no pending request");
  request->answered = true;
  if (!backlog_.empty()) backlog_moved_.touch();
  Status status{header.status, header.status == Code::Ok ? "" : std::string(body.begin(), body.end())};
  if (request->order.type == Type::Notify) {
    notifications_refused_ = !status.ok();
    if (is_promised(*request) && closed_.ok()) count_answered(1);
    if (is_promised(*request) && request->settled) keep_promise(*request, status);
  }
  if (!request->settled && request->outcome.status.ok()) {
    request->outcome.status = status;
    if (status.ok() && !body.empty()) request->outcome.data = std::move(body);
  }
  settle_if_ready(*request);
  lock.unlock();
  // Do not finish a successful read's job here: its payload may still be arriving on other lanes.
  if (request->job && (!status.ok() || request->order.type != Type::Read)) request->job->finish(status);
  dispatch();
}

// Called with the lock held.
void Link::settle_if_ready(Request& request) {
  if (!request.local_ended) return;
  if (request.answered && in_flight_.erase(request.id)) window_bytes_ -= request.cost;
  if (request.settled) return;

  // Only a write changes the peer's memory, so only a failed write waits for the peer to confirm that it has stopped.
  bool failed = !request.outcome.status.ok();
  bool awaits_fence = request.order.type == Type::Write && request.id != 0 && closed_.ok();
  if (!request.answered && (!failed || awaits_fence)) return;

  if (request.job) request.outcome.saved = request.job->saved;
  if (request.striped && !failed) last_striped_success_ = std::max(last_striped_success_, request.id);
  if (!failed && request.order.type != Type::Notify && !request.order.message.empty()) {
    if (closed_.ok()) return follow_with_notification(request);
    request.outcome.status = closed_;
  }
  settle(request, request.answered || request.id == 0 || request.order.type != Type::Write);
  unsettled_.erase(request.order.ticket);
}

// Called with the lock held.
void Link::settle(Request& request, bool fenced) {
  if (std::exchange(request.settled, true)) return;
  Event outcome = std::move(request.outcome);
  request.outcome = {.status = outcome.status};
  outcome.fenced = fenced;
  context_.events.settle(request.order.completion, std::move(outcome));
}

}  // namespace farbuf
