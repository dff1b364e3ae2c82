#pragma once

#include <condition_variable>
#include <map>
#include <unordered_map>

#include "link/carrier.h"
#include "link/lane.h"

namespace farbuf {

// Handles requests, answers, cancellation and fences with one peer, in both directions. Subclasses move the payload.
class Link : public Carrier, public Lane::Owner {
 public:
  // Counts the notifications that a peer has not yet confirmed, over all links to it. See link_notifications.cc.
  using Unanswered = std::shared_ptr<std::atomic<uint64_t>>;

  void start(const LinkOptions& options, Unanswered unanswered);

  bool accepts(const Order& order) override;
  void submit(Order order) override;
  void cancel(Ticket ticket) override;
  void close(const Status& why) override;

  Clock::time_point enforce_deadlines(Clock::time_point now) override;
  Clock::duration unused_for() override;
  void note_progress() override { progress_.touch(); }
  LinkCounters counters() override;
  NotificationCounts notification_counts() override;

 protected:
  // One request's progress. idle() takes a new sample whenever the request has moved bytes. Requests are served
  // round-robin, so a newer request should not finish while an older one makes no progress. If a large request that was
  // sent after the sample succeeds, the sampled request is `overtaken`. It then counts as stalled, even if other lanes
  // are busy.
  struct ProgressSample {
    uint64_t left = UINT64_MAX, last_sent = 0;
    std::optional<Clock::time_point> overtaken{};
  };

  // An order of this node that has not finished.
  struct Request {
    Order order;
    JobPtr job{};
    Bytes body{};
    uint64_t cost = 0;
    uint64_t id = 0;                             // the id on the wire, or 0 until the request is sent
    std::optional<Clock::time_point> striped{};  // the time of sending, if the payload is split over lanes
    ProgressSample sample{};
    Event outcome{};
    Clock::time_point since = order.deadlines.started;
    Clock::time_point fence_by = kNever;  // once the request has failed, the fence's deadline
    bool local_ended = false, answered = false, settled = false;
  };
  using RequestPtr = std::shared_ptr<Request>;

  // The first pipe becomes the express lane.
  Link(Context& context, Ticket ticket, Pipes pipes);

  // Appends the subclass's own data to the request's body. Called without the lock.
  virtual void describe(Request&) {}
  // Lets the subclass extend the request's frame just before it is queued. Called with the lock held.
  virtual void attach(Request&, Outgoing&) {}
  // Called once the request's frame is queued. A stream link starts sending a large write's payload here.
  virtual void after_sending(const Request&) {}
  virtual void on_read_landed(uint64_t /*id*/) {}

  virtual void serve_write(uint64_t id, const JobPtr& job, Reader& rest) = 0;
  virtual void serve_read(uint64_t id, const JobPtr& job) = 0;
  virtual void on_own_frame(Lane& lane, const wire::Header& header) = 0;
  virtual void on_closed() {}

  void send(wire::Header header, std::span<const uint8_t> body = {});
  RequestPtr find_request(uint64_t id);
  // Returns the job that serves a peer's request. With `wait`, blocks until the request arrives. That is needed because
  // a payload can arrive on another lane before its request does.
  JobPtr find_served(uint64_t id, wire::Type type, bool wait = false);
  // Sets the body of the Done frame that will answer the peer's request `id`.
  void set_result(uint64_t id, Bytes result);
  void fail(const RequestPtr& request, const Status& why);
  void deliver_region(const RequestPtr& request, RegionPtr region);
  Copier::Progress progress_reporter();
  Lane& express() { return *lanes_.front(); }

  template <typename Self = Link>
  std::shared_ptr<Self> self() {
    return std::static_pointer_cast<Self>(shared_from_this());
  }

  Context& context_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  LinkOptions options_;

 private:
  struct Served {
    wire::Type type;
    JobPtr job;
    uint64_t cost, memory, payload;
    Bytes result{};
  };

  void on_frame(Lane& lane, const wire::Header& header) final;

  void dispatch();
  void on_local_end(const RequestPtr& request, const Status& status);
  void on_done(const wire::Header& header, Bytes body);
  void settle_if_ready(Request& request);
  void settle(Request& request, bool fenced);
  Clock::duration idle(Request& request, Clock::time_point now);

  void follow_with_notification(Request& copy);
  Outgoing notification_frame(const RequestPtr& request);
  bool is_promised(const Request& request) const;
  void count_answered(uint64_t count);
  void keep_promise(Request& request, const Status& trouble);

  void on_request(const wire::Header& header, Bytes body);
  JobPtr admit(const wire::Header& header, const Layout& selection, const std::shared_ptr<std::vector<uint32_t>>& sums);
  void on_cancel(uint64_t id);
  void answer(uint64_t id, const Status& status, const Bytes& result);

  const Ticket ticket_;
  const uint64_t origin_;  // random; identifies this link as the sender of a notification
  Activity progress_, backlog_moved_, reported_;

  std::atomic<bool> open_ = true;
  std::mutex mutex_;
  Status closed_;

  // Orders that have not settled, plus notifications that have settled but that the peer has not yet confirmed.
  std::unordered_map<Ticket, RequestPtr> unsettled_;
  std::deque<RequestPtr> backlog_;
  std::unordered_map<uint64_t, RequestPtr> in_flight_;
  uint64_t last_sent_ = 0, window_bytes_ = 0, last_striped_success_ = 0;
  Clock::time_point last_order_ = Clock::now();
  bool notifications_refused_ = false;
  NotificationCounts promised_;
  Unanswered unanswered_;

  std::unordered_map<uint64_t, Served> served_;
  uint64_t last_seen_ = 0, served_bytes_ = 0, served_memory_ = 0;
  LinkCounters counters_;
  std::condition_variable seen_;
};

}  // namespace farbuf
