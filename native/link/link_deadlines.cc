// Stops a link's orders when they miss a deadline.
#include "link/link.h"

namespace farbuf {

Clock::time_point Link::enforce_deadlines(Clock::time_point now) {
  std::vector<std::pair<RequestPtr, Status>> late;
  Status stalled;
  auto next = kNever;
  std::unique_lock lock(mutex_);
  for (auto entry = unsettled_.begin(); entry != unsettled_.end();) {
    RequestPtr request = (entry++)->second;
    const Deadlines& deadlines = request->order.deadlines;
    if (now >= request->fence_by) {
      // The fence timed out. For a write, the peer failed to confirm the fence, and the write keeps its original error.
      // For any other order, this node's own work failed to stop, so the error becomes FenceFailed.
      if (request->order.type != wire::Type::Write) request->outcome.status = Deadlines::unfenced();
      settle(*request, false);
      unsettled_.erase(request->order.ticket);
      continue;
    }
    if (std::min(now - request->since, idle(*request, now)) >= deadlines.stall) {
      late.emplace_back(request, stalled = deadlines.stalled());
    } else if (now >= deadlines.started + deadlines.timeout && !request->settled) {
      late.emplace_back(request, deadlines.timed_out());
    }
    next = std::min({next, request->fence_by, deadlines.next_check(now)});
  }
  lock.unlock();
  for (const auto& [request, why] : late) fail(request, why);
  if (!stalled.ok()) close({Code::PeerLost, stalled.message});  // a stalled link is not trusted again
  return next;
}

// Returns how long a request has gone without progress, and updates its ProgressSample. Called with the lock held.
Clock::duration Link::idle(Request& request, Clock::time_point now) {
  if (!request.striped) return std::min(progress_.idle(), backlog_moved_.idle());
  ProgressSample& seen = request.sample;
  if (uint64_t left = request.job->left(); left != seen.left) seen = {left, last_sent_};
  if (!seen.overtaken && last_striped_success_ > seen.last_sent) seen.overtaken = now;
  return std::max(std::min(progress_.idle(), now - *request.striped), now - seen.overtaken.value_or(now));
}

Clock::duration Link::unused_for() {
  std::lock_guard lock(mutex_);
  return unsettled_.empty() ? std::max(Clock::now() - last_order_, Clock::duration(1)) : Clock::duration::zero();
}

}  // namespace farbuf
