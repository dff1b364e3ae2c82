// The requesting side of a link.
#include "link/link.h"

namespace farbuf {

using wire::Type;

void Link::submit(Order order) {
  auto request = std::make_shared<Request>(Request{std::move(order)});
  request->outcome.ticket = request->order.ticket;
  request->body = std::move(request->order.message);
  request->local_ended = !request->order.local;

  Status status = attempt([&] {
    if (request->order.selection) wire::encode(request->body, *request->order.selection);
    if (request->order.local) {
      auto ended = [link = self(), request](const Status& how) { link->on_local_end(request, how); };
      std::lock_guard lock(mutex_);
      request->local_ended = true;  // stays so if the job is refused
      request->job = context_.registry.admit(request->order.local, nullptr, ended);
      request->local_ended = false;
    }
    describe(*request);
  });

  std::unique_lock lock(mutex_);
  if (status.ok()) status = closed_;
  if (!request->settled) unsettled_[request->order.ticket] = request;
  if (status.ok()) backlog_.push_back(request);
  lock.unlock();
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
    Outgoing frame{wire::frame({.type = request.order.type, .id = request.id, .subject = request.order.share},
                               std::exchange(request.body, {}))};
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

Clock::duration Link::idle(Ticket ticket) {
  std::lock_guard lock(mutex_);
  auto found = unsettled_.find(ticket);
  if (found == unsettled_.end() || !found->second->striped) return std::min(progress_.idle(), backlog_moved_.idle());
  Request& request = *found->second;
  ProgressSample& seen = request.sample;
  auto now = Clock::now();
  if (uint64_t left = request.job->left(); left != seen.left) seen = {left, last_sent_};
  if (!seen.overtaken && last_striped_success_ > seen.last_sent) seen.overtaken = now;
  return std::max(std::min(progress_.idle(), now - *request.striped), now - seen.overtaken.value_or(now));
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
  bool first = request->outcome.status.ok() && !request->settled;
  if (first) request->outcome.status = why;
  bool tell_peer = first && request->id != 0 && !request->answered && closed_.ok();
  settle_if_ready(*request);
  lock.unlock();
  if (tell_peer) send({.type = Type::Cancel, .id = request->id});
  if (request->job) request->job->finish(why);
}

void Link::deliver_region(const RequestPtr& request, RegionPtr region) {
  std::lock_guard lock(mutex_);
  if (!request->settled) request->outcome.region = std::move(region);
}

void Link::on_local_end(const RequestPtr& request, const Status& status) {
  // Record the failure first: the peer may already have reported success for a frame that we padded.
  if (!status.ok()) {
    std::unique_lock lock(mutex_);  // orders this after submit() has stored the job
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
  if (!request->settled && request->outcome.status.ok()) {
    request->outcome.status = status;
    if (status.ok()) request->outcome.data = std::move(body);
  }
  settle_if_ready(*request);
  lock.unlock();
  // A read's payload may still be on its way, on other lanes.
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

  request.settled = true;
  if (request.striped && !failed) last_striped_success_ = std::max(last_striped_success_, request.id);
  Event outcome = std::move(request.outcome);
  request.outcome = {.status = outcome.status};
  outcome.fenced = request.answered || request.id == 0;
  context_.events.push(std::move(outcome));
  unsettled_.erase(request.order.ticket);
}

}  // namespace farbuf
