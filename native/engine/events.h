#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "base/bytes.h"
#include "base/polling.h"
#include "engine/limits.h"
#include "engine/region.h"

namespace farbuf {

// A number, chosen by the caller, that identifies an operation or a link. Each event carries the ticket of its subject.
using Ticket = uint64_t;

// Identifies a notification across links, so that a resent one is delivered only once. `origin` is random per link.
struct NotificationId {
  uint64_t origin = 0, sequence = 0;
};

struct Event {
  // An Undelivered event asks JavaScript to resend a notification. Either the peer refused the notification, or the
  // link closed before the peer confirmed it.
  enum class Kind { Settled, Notified, Closed, Undelivered };

  Kind kind = Kind::Settled;
  Ticket ticket = 0;
  Status status{};
  bool fenced = false;  // the peer confirmed that it has stopped
  Bytes data{};
  RegionPtr region{};
  NotificationId notification{};
  uint64_t saved = 0;  // bytes that compression saved
};

// An optional callback for an operation's outcome. If it is set, the outcome does not go to the event queue. The
// callback runs on an engine thread under a lock, so it must not block.
using Completion = std::function<void(Event)>;

// Collects events for the JavaScript thread, which is woken once for each batch.
class EventQueue {
 public:
  explicit EventQueue(std::function<void()> wake) : wake_(std::move(wake)) {}

  void push(Event event) {
    std::unique_lock lock(mutex_);
    if (event.kind == Event::Kind::Notified) {
      uint64_t cost = event.data.size() + sizeof event;
      if (undelivered_ + cost > limits::kUndeliveredBytes)
        throw Error(Code::Limit, "too many notifications are waiting to be read");
      undelivered_ += cost;
    }
    bool wake = events_.empty() && !polled_;
    events_.push_back(std::move(event));
    lock.unlock();
    waiting_.store(true, std::memory_order_release);
    if (wake) wake_();
  }

  void settle(const Completion& completion, Event event) {
    completion ? completion(std::move(event)) : push(std::move(event));
  }

  std::vector<Event> take(Clock::duration polling) {
    polled_ = true;
    poll_for(polling, [&] { return waiting_.load(std::memory_order_acquire); });
    std::lock_guard lock(mutex_);
    polled_ = waiting_ = false;
    undelivered_ = 0;
    return std::exchange(events_, {});
  }

 private:
  std::function<void()> wake_;
  std::mutex mutex_;
  std::vector<Event> events_;
  uint64_t undelivered_ = 0;
  std::atomic<bool> polled_ = false;   // take() is spinning, so no wake-up is needed
  std::atomic<bool> waiting_ = false;  // a hint that events_ is not empty
};

inline Bytes bytes_of(const std::vector<uint32_t>& sums) {
  Bytes bytes;
  append(bytes, sums.data(), sums.size() * sizeof(uint32_t));
  return bytes;
}

}  // namespace farbuf
