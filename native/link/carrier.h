#pragma once

#include "link/order.h"

namespace farbuf {

// The interface between the engine and a link of any type.
class Carrier {
 public:
  virtual ~Carrier() = default;

  virtual bool accepts(const Order& order) = 0;
  // Starts an order. Exactly one outcome is reported for its ticket.
  virtual void submit(Order order) = 0;
  virtual void cancel(Ticket ticket) = 0;
  virtual void close(const Status& why) = 0;
  // The engine calls this after close(), while shutting down. Afterwards, no plugin thread calls into the engine.
  virtual void detach() {}

  // Asks the peer to unmap a region, if it was mapped through this link.
  virtual void recall(const Region&) {}

  // Stops orders that have missed a deadline. Returns the time of the next check.
  virtual Clock::time_point enforce_deadlines(Clock::time_point now) = 0;
  // How long ago this node last had an order in flight on this link.
  virtual Clock::duration unused_for() = 0;
  virtual LinkCounters counters() { return {}; }
  virtual NotificationCounts notification_counts() { return {}; }
};

}  // namespace farbuf
