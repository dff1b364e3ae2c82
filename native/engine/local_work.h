#pragma once

#include <unordered_map>

#include "engine/context.h"
#include "engine/deadlines.h"

namespace farbuf {

// Copies and checksums within this process.
class LocalWork {
 public:
  explicit LocalWork(Context& context) : context_(context) {}

  void copy(Ticket ticket, LayoutPtr from, LayoutPtr to, const Deadlines& deadlines);
  void checksum(Ticket ticket, LayoutPtr layout, const Deadlines& deadlines);
  void cancel(Ticket ticket) { stop(ticket, {Code::Aborted, "the copy was cancelled"}); }

  // Stops work that has missed a deadline. Returns the time of the next check.
  Clock::time_point enforce_deadlines(Clock::time_point now);
  bool busy();

 private:
  struct Entry {
    JobPtr job;
    Deadlines deadlines;
    Clock::time_point fence_by = kNever;  // the fence's deadline, set once the work is stopped
  };

  JobPtr start(Ticket ticket, LayoutPtr layout, LayoutPtr source, std::shared_ptr<std::vector<uint32_t>> sums,
               const Deadlines& deadlines);
  void stop(Ticket ticket, const Status& why);
  void settle(Event outcome);

  Context& context_;
  Activity progress_;
  std::mutex mutex_;
  std::unordered_map<Ticket, Entry> running_;
};

}  // namespace farbuf
