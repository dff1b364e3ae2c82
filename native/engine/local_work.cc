#include "engine/local_work.h"

namespace farbuf {

void LocalWork::copy(Ticket ticket, LayoutPtr from, LayoutPtr to, const Deadlines& deadlines) {
  context_.copier.copy(start(ticket, std::move(to), from, nullptr, deadlines), from, [this] { progress_.touch(); });
}

void LocalWork::checksum(Ticket ticket, LayoutPtr layout, const Deadlines& deadlines) {
  auto sums = std::make_shared<std::vector<uint32_t>>();
  context_.copier.checksum(start(ticket, std::move(layout), nullptr, sums, deadlines), sums,
                           [this] { progress_.touch(); });
}

JobPtr LocalWork::start(Ticket ticket, LayoutPtr layout, LayoutPtr source, std::shared_ptr<std::vector<uint32_t>> sums,
                        const Deadlines& deadlines) {
  auto ended = [this, ticket, sums](const Status& status) {
    settle(
        {.ticket = ticket, .status = status, .fenced = true, .data = sums && status.ok() ? bytes_of(*sums) : Bytes{}});
  };
  std::unique_lock lock(mutex_);  // held so that a job which ends at once cannot settle before its entry is stored
  JobPtr job = context_.registry.admit(std::move(layout), std::move(source), ended);
  running_[ticket] = {job, deadlines};
  lock.unlock();
  context_.watcher.check_by(deadlines.next_check(deadlines.started));
  return job;
}

void LocalWork::settle(Event outcome) {
  std::unique_lock lock(mutex_);
  auto entry = running_.extract(outcome.ticket);
  lock.unlock();
  if (entry) context_.events.push(std::move(outcome));
}

void LocalWork::stop(Ticket ticket, const Status& why) {
  std::unique_lock lock(mutex_);
  auto found = running_.find(ticket);
  if (found == running_.end() || found->second.fence_by != kNever) return;
  found->second.fence_by = Clock::now() + found->second.deadlines.fence * Deadlines::kOwnFenceTimeouts;
  Entry entry = found->second;
  lock.unlock();
  entry.job->finish(why);
  context_.watcher.check_by(entry.fence_by);
}

Clock::time_point LocalWork::enforce_deadlines(Clock::time_point now) {
  std::unique_lock lock(mutex_);
  auto running = running_;
  lock.unlock();
  auto next = kNever;
  for (const auto& [ticket, entry] : running) {
    const Deadlines& deadlines = entry.deadlines;
    if (now >= entry.fence_by) {
      settle({.ticket = ticket, .status = Deadlines::unfenced()});
    } else if (now >= deadlines.started + deadlines.timeout) {
      stop(ticket, deadlines.timed_out());
    } else if (std::min(now - deadlines.started, progress_.idle()) >= deadlines.stall) {
      stop(ticket, deadlines.stalled());
    }
    next = std::min({next, entry.fence_by, deadlines.next_check(now)});
  }
  return next;
}

bool LocalWork::busy() {
  std::lock_guard lock(mutex_);
  return !running_.empty();
}

}  // namespace farbuf
