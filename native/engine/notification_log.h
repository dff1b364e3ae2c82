#pragma once

#include <deque>
#include <mutex>
#include <unordered_map>

#include "engine/events.h"

namespace farbuf {

// Delivers each notification once. Each sending link numbers its notifications in order, so the last number seen from
// each link is enough to detect a repeat.
class NotificationLog {
 public:
  explicit NotificationLog(EventQueue& events) : events_(events) {}

  void deliver(Ticket link, NotificationId id, Bytes message) {
    std::lock_guard lock(mutex_);
    auto known = last_.find(id.origin);
    if (known != last_.end() && id.sequence <= known->second) return;
    events_.push({.kind = Event::Kind::Notified, .ticket = link, .data = std::move(message)});
    if (id.origin == 0) return;
    if (last_.insert_or_assign(id.origin, id.sequence).second) origins_.push_back(id.origin);
    if (origins_.size() <= kRememberedOrigins) return;
    last_.erase(origins_.front());
    origins_.pop_front();
  }

 private:
  static constexpr size_t kRememberedOrigins = 16384;

  EventQueue& events_;
  std::mutex mutex_;
  std::unordered_map<uint64_t, uint64_t> last_;
  std::deque<uint64_t> origins_;
};

}  // namespace farbuf
