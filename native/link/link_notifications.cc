// A copy's notification. It is sent only once the copy has succeeded, and the copy settles as soon as it has left.
// From then on it is promised: if the link cannot confirm it, the program's thread sends it again under the same id.
// Every function here is called with the lock held.
#include "link/link.h"

namespace farbuf {
namespace {

// A larger one is awaited, so that the peer's limit on undelivered bytes still holds the sender back.
constexpr size_t kLargestUnawaited = 16 << 10;

}  // namespace

void Link::follow_with_notification(Request& copy) {
  copy.settled = true;
  Order& order = copy.order;
  auto request = std::make_shared<Request>(Request{{.ticket = order.ticket,
                                                    .type = wire::Type::Notify,
                                                    .message = std::move(order.message),
                                                    .ends_copy = true,
                                                    .deadlines = order.deadlines,
                                                    .completion = order.completion}});
  request->body = request->order.message;
  request->outcome = std::move(copy.outcome);
  request->local_ended = true;
  request->since = Clock::now();
  backlog_.push_front(request);
  unsettled_[order.ticket] = std::move(request);
}

Outgoing Link::notification_frame(const RequestPtr& request) {
  NotificationId id = is_promised(*request) ? NotificationId{origin_, request->id} : request->order.resent;
  wire::Header header{.type = wire::Type::Notify, .id = request->id, .subject = id.origin, .length = id.sequence};
  Outgoing frame{wire::frame(header, std::exchange(request->body, {}))};
  if (is_promised(*request) && !options_.pumped && !notifications_refused_ && request->cost <= kLargestUnawaited) {
    frame.on_sent = [link = self(), request] {
      std::lock_guard lock(link->mutex_);
      link->settle(*request, true);
    };
  }
  return frame;
}

// A version 1 peer would fire a notification twice if it were sent twice, so its notifications are always awaited.
bool Link::is_promised(const Request& request) const {
  return request.order.ends_copy && request.id != 0 && options_.version >= 2;
}

// The copy succeeds, whatever happens now. `trouble` is set if the link has closed or the peer has refused.
void Link::keep_promise(Request& request, const Status& trouble) {
  settle(request, true);
  if (trouble.ok() && !request.answered) return;
  if (!unsettled_.erase(request.order.ticket) || trouble.ok()) return;
  // A refused one did not fire, and later ones may have, so it needs a new id.
  NotificationId id = request.answered ? NotificationId{} : NotificationId{origin_, request.id};
  context_.events.push({.kind = Event::Kind::Undelivered,
                        .ticket = ticket_,
                        .data = std::move(request.order.message),
                        .notification = id});
}

}  // namespace farbuf
