// Sends a copy's notification, once the copy has succeeded. The copy normally settles as soon as the notification is
// sent. Delivery is then "promised": if the link closes before the peer confirms, JavaScript resends the
// notification under the same id. Every function here is called with the lock held.
#include "link/link.h"

namespace farbuf {
namespace {

// If a notification has more bytes than this, the copy waits for the peer's answer. A peer that has too many unread
// notifications can then slow the sender down.
constexpr size_t kLargestUnawaited = 16 << 10;

}  // namespace

void Link::follow_with_notification(Request& copy) {
  copy.settled = true;
  auto request = std::make_shared<Request>(Request{copy.order.take_notification()});
  request->body = request->order.message;
  request->outcome = std::move(copy.outcome);
  request->local_ended = true;
  request->since = Clock::now();
  backlog_.push_front(request);
  unsettled_[copy.order.ticket] = std::move(request);
}

Outgoing Link::notification_frame(const RequestPtr& request) {
  NotificationId id = is_promised(*request) ? NotificationId{origin_, request->id} : request->order.resent;
  wire::Header header{.type = wire::Type::Notify, .id = request->id, .subject = id.origin, .length = id.sequence};
  Outgoing frame{wire::frame(header, std::exchange(request->body, {}))};
  if (is_promised(*request)) {
    promised_.sent++;
    ++*unanswered_;
  }
  if (is_promised(*request) && !options_.pumped && !notifications_refused_ && request->cost <= kLargestUnawaited) {
    frame.on_sent = [link = self(), request] {
      std::lock_guard lock(link->mutex_);
      link->settle(*request, true);
    };
  }
  return frame;
}

// Whether the copy may settle before the peer confirms its notification. This is never so if the peer uses protocol
// version 1, since such a peer cannot recognize a resent notification as a duplicate.
bool Link::is_promised(const Request& request) const {
  return request.order.ends_copy && request.id != 0 && options_.version >= 2;
}

void Link::count_answered(uint64_t count) {
  promised_.answered += count;
  *unanswered_ -= count;
}

// Settles the copy as a success. `trouble` is an error if the link has closed or the peer has refused the notification.
// In that case, this also asks JavaScript to resend the notification.
void Link::keep_promise(Request& request, const Status& trouble) {
  settle(request, true);
  if (trouble.ok() && !request.answered) return;
  if (!unsettled_.erase(request.order.ticket) || trouble.ok()) return;
  // Resend a refused notification under a new id. The peer ignores any id older than the last one that it accepted.
  NotificationId id = request.answered ? NotificationId{} : NotificationId{origin_, request.id};
  context_.events.push({.kind = Event::Kind::Undelivered,
                        .ticket = ticket_,
                        .data = std::move(request.order.message),
                        .notification = id});
}

}  // namespace farbuf
