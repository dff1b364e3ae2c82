#include "link/one_sided_link.h"

#include <algorithm>

namespace farbuf {

OneSidedLink::OneSidedLink(Context& context, Ticket ticket, const farbuf_poster& poster)
    : context_(context), ticket_(ticket), poster_(poster) {
  poster_.retain(poster_.self);
}

void OneSidedLink::keep_remote_key(uint64_t share, LayoutPtr layout, OneSidedKeys::Words words) {
  std::lock_guard lock(mutex_);
  keys_.keep_remote(share, std::move(layout), std::move(words));
}

void OneSidedLink::keep_local_key(uint64_t region, wire::Type type, OneSidedKeys::Words words) {
  std::lock_guard lock(mutex_);
  keys_.keep_local(region, type, std::move(words));
}

void OneSidedLink::withdraw_local_key(uint64_t region, wire::Type type, std::shared_ptr<void> fence) {
  std::vector<Ticket> users;
  std::unique_lock lock(mutex_);
  auto key = keys_.take_local(region, type);
  if (!key) return;
  key->fence = std::move(fence);
  for (const auto& [ticket, move] : moves_) {
    if (std::ranges::count(move->keys, key)) users.push_back(ticket);
  }
  lock.unlock();
  for (Ticket ticket : users) fail(ticket, {Code::NoPath, "the memory's key was withdrawn"});
}

void OneSidedLink::notify_on(std::weak_ptr<Carrier> link) {
  std::lock_guard lock(mutex_);
  notifier_ = std::move(link);
}

bool OneSidedLink::accepts(const Order& order) {
  std::unique_lock lock(mutex_);
  if (!closed_.ok() || !keys_.cover(order)) return false;
  if (order.message.empty()) return true;
  auto notifier = notifier_.lock();
  lock.unlock();
  return notifier && notifier->accepts(order);
}

void OneSidedLink::submit(Order order) {
  auto move = std::make_shared<Move>(Move{std::move(order)});
  OneSidedKeys::Resolved resolved;
  Status refusal = attempt([&] { resolved = admit(move); });
  if (refusal.ok()) return post(move, resolved);
  move->status = refusal;
  settle(*move, true);
}

OneSidedKeys::Resolved OneSidedLink::admit(const MovePtr& move) {
  std::lock_guard lock(mutex_);
  if (!closed_.ok() || !keys_.cover(move->order)) throw Error(Code::NoPath, "the link no longer has the copy's keys");
  OneSidedKeys::Resolved resolved = keys_.resolve(move->order);
  move->job = context_.registry.admit(move->order.local, nullptr, [](const Status&) {});
  move->hold = move->job->hold();
  if (!move->hold) throw Error(Code::Stale, "the region was freed");
  move->keys = std::move(resolved.used);
  moves_[move->order.ticket] = move;
  return resolved;
}

void OneSidedLink::post(const MovePtr& move, const OneSidedKeys::Resolved& resolved) {
  const Ticket ticket = move->order.ticket;
  context_.watcher.check_by(move->order.deadlines.next_check(move->order.deadlines.started));
  move->job->on_failure([link = weak_from_this(), ticket](const Status& why) {
    if (auto self = link.lock()) self->fail(ticket, why);
  });
  farbuf_move posted{
      .id = ticket,
      .writes = move->order.type == wire::Type::Write,
      .local = {resolved.local.data(), resolved.local.size(), resolved.local_words.data(), resolved.local_words.size()},
      .remote = {resolved.remote.data(), resolved.remote.size(), resolved.remote_words.data(),
                 resolved.remote_words.size()},
      .context = this,
      .done = [](void* link, uint64_t id, int outcome, const char* message) {
        static_cast<OneSidedLink*>(link)->shared_from_this()->on_done(id, outcome, message);
      }};
  poster_.start(poster_.self, &posted);

  // Another thread may have tried to stop the transfer before the plugin knew its id. If so, cancel it again.
  std::unique_lock lock(mutex_);
  bool stopped = !move->done && !move->status.ok();
  lock.unlock();
  if (stopped) poster_.cancel(poster_.self, ticket);
}

void OneSidedLink::cancel(Ticket ticket) {
  fail(ticket, {Code::Aborted, "the copy was cancelled"});
  std::unique_lock lock(mutex_);
  auto notifier = notifier_.lock();
  lock.unlock();
  if (notifier) notifier->cancel(ticket);
}

void OneSidedLink::fail(Ticket ticket, const Status& why) {
  std::unique_lock lock(mutex_);
  auto found = moves_.find(ticket);
  if (found == moves_.end() || !found->second->may_succeed()) return;
  Move& move = *found->second;
  auto now = Clock::now();
  move.status = why;
  move.sever_by = std::min(move.sever_by, now + kDrain);
  move.fence_by = std::min(move.fence_by, now + move.order.deadlines.fence);
  auto next = std::min(move.sever_by, move.fence_by);
  lock.unlock();
  poster_.cancel(poster_.self, ticket);
  context_.watcher.check_by(next);
}

void OneSidedLink::on_done(Ticket ticket, int outcome, const char* message) {
  if (outcome == FARBUF_MOVE_BROKEN) close({Code::PeerLost, message});
  std::unique_lock lock(mutex_);
  MovePtr move = moves_.at(ticket);
  auto held = std::pair(std::exchange(move->hold, {}), std::exchange(move->keys, {}));
  lock.unlock();
  move->job->finish({});
  held = {};

  lock.lock();
  last_used_ = Clock::now();
  move->done = true;
  // A write's packets can land after the link breaks, unlike a read's. So a write waits until the peer has stopped.
  move->awaits_peer = outcome == FARBUF_MOVE_BROKEN && move->order.type == wire::Type::Write;
  if (outcome != FARBUF_MOVE_LANDED && move->status.ok()) move->status = {Code::NoPath, message};
  if (!move->status.ok() || move->order.message.empty()) return settle_if_ready(*move);
  moves_.erase(ticket);
  auto notifier = notifier_.lock();
  lock.unlock();
  if (notifier && notifier->accepts({})) return notifier->submit(move->order.take_notification());
  move->status = {Code::NoPath, "the link for the notification has closed"};
  settle(*move, true);
}

// Called with the lock held. It may erase the move from moves_, so the caller must hold its own MovePtr.
void OneSidedLink::settle_if_ready(Move& move) {
  if (!move.done || (move.awaits_peer && !move.settled && !peer_stopped_)) return;
  settle(move, !move.awaits_peer || peer_stopped_.value_or(false));
  moves_.erase(move.order.ticket);
}

void OneSidedLink::settle(Move& move, bool fenced) {
  if (std::exchange(move.settled, true)) return;
  // NoPath would make the planner retry the copy, which is not safe without a fence.
  if (!fenced && move.status.code == Code::NoPath) move.status.code = Code::PeerLost;
  context_.events.settle(move.order.completion, {.ticket = move.order.ticket, .status = move.status, .fenced = fenced});
}

void OneSidedLink::close(const Status& why) {
  std::unique_lock lock(mutex_);
  if (!closed_.ok()) return;
  closed_ = why;
  bool in_use = !moves_.empty();
  lock.unlock();
  context_.events.push({Event::Kind::Closed, ticket_, why});
  if (in_use) poster_.sever(poster_.self, why.message.c_str());
}

void OneSidedLink::report_peer(bool stopped) {
  std::lock_guard lock(mutex_);
  peer_stopped_ = stopped;
  for (auto next = moves_.begin(); next != moves_.end();) settle_if_ready(*MovePtr(next++->second));
}

Clock::time_point OneSidedLink::enforce_deadlines(Clock::time_point now) {
  std::vector<std::pair<Ticket, Status>> late;
  auto next = kNever;
  bool undrained = false;
  std::unique_lock lock(mutex_);
  if (uint64_t progress = poster_.progress(poster_.self); std::exchange(progress_, progress) != progress)
    progressed_ = now;
  for (auto entry = moves_.begin(); entry != moves_.end();) {
    const auto [ticket, move] = *entry++;  // a copy, since settling erases the entry
    const Deadlines& deadlines = move->order.deadlines;
    if (move->may_succeed() && now - std::max(move->since, progressed_) >= deadlines.stall) {
      late.emplace_back(ticket, deadlines.stalled());
    } else if (move->may_succeed() && now >= deadlines.started + deadlines.timeout) {
      late.emplace_back(ticket, deadlines.timed_out());
    }
    if (now >= move->sever_by) {
      undrained |= !move->done;
      move->sever_by = kNever;
    }
    if (now >= move->fence_by) {
      if (!move->done) move->status = Deadlines::unfenced();
      move->fence_by = kNever;
      settle(*move, false);
      settle_if_ready(*move);
    }
    next = std::min({next, move->sever_by, move->fence_by, deadlines.next_check(now)});
  }
  lock.unlock();
  for (const auto& [ticket, why] : late) fail(ticket, why);
  if (undrained) close({Code::PeerLost, "a cancelled copy did not drain"});
  return next;
}

Clock::duration OneSidedLink::unused_for() {
  std::lock_guard lock(mutex_);
  return moves_.empty() ? std::max(Clock::now() - last_used_, Clock::duration(1)) : Clock::duration::zero();
}

}  // namespace farbuf
