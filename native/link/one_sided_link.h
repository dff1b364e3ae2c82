#pragma once

#include "engine/context.h"
#include "link/carrier.h"
#include "link/one_sided_keys.h"

namespace farbuf {

// Runs moves (RDMA reads and writes) through a plugin's farbuf_poster. The link accepts an order only if it has cached
// the order's keys. If a fault interrupts an order, the order is fenced and fails with NoPath. The planner then retries
// the copy, which reveals the cause of the fault.
class OneSidedLink : public Carrier, public std::enable_shared_from_this<OneSidedLink> {
 public:
  // How long the NIC gets to finish a cancelled transfer. After that, the link is broken to stop the transfer.
  static constexpr Milliseconds kDrain{250};

  OneSidedLink(Context& context, Ticket ticket, const farbuf_poster& poster);
  ~OneSidedLink() override { poster_.release(poster_.self); }

  void keep_remote_key(uint64_t share, LayoutPtr layout, OneSidedKeys::Words words);
  void keep_local_key(uint64_t region, wire::Type type, OneSidedKeys::Words words);
  // Stops the transfers that use the region's key. Holds a reference to `fence` until the NIC is done with that key.
  void withdraw_local_key(uint64_t region, wire::Type type, std::shared_ptr<void> fence);
  // If a copy has a notification, the notification will be sent over `link`.
  void notify_on(std::weak_ptr<Carrier> link);
  // Called after close(). `stopped` is true if the peer confirmed that its end has stopped. Interrupted writes do not
  // settle until this method is called.
  void report_peer(bool stopped);

  bool accepts(const Order& order) override;
  void submit(Order order) override;
  void cancel(Ticket ticket) override;
  void close(const Status& why) override;
  void detach() override { poster_.stop(poster_.self); }
  Clock::time_point enforce_deadlines(Clock::time_point now) override;
  Clock::duration unused_for() override;

 private:
  struct Move {
    Order order;
    JobPtr job{};
    // `hold` and `keys` are kept for as long as the NIC can access the memory.
    std::shared_ptr<void> hold{};
    std::vector<OneSidedKeys::LocalPtr> keys{};
    Status status{};
    Clock::time_point since = Clock::now(), sever_by = kNever, fence_by = kNever;
    bool done = false, awaits_peer = false, settled = false;

    // False after a final failure. NoPath is not final, since the planner retries the copy.
    bool may_succeed() const { return status.ok() || status.code == Code::NoPath; }
  };
  using MovePtr = std::shared_ptr<Move>;

  OneSidedKeys::Resolved admit(const MovePtr& move);
  void post(const MovePtr& move, const OneSidedKeys::Resolved& resolved);
  void fail(Ticket ticket, const Status& why);
  void on_done(Ticket ticket, int outcome, const char* message);
  void settle_if_ready(Move& move);
  void settle(Move& move, bool fenced);

  Context& context_;
  const Ticket ticket_;
  const farbuf_poster poster_;

  std::mutex mutex_;
  Status closed_;
  std::optional<bool> peer_stopped_;
  OneSidedKeys keys_;
  std::weak_ptr<Carrier> notifier_;
  // Transfers that have not settled, or that the NIC has not finished with.
  std::unordered_map<Ticket, MovePtr> moves_;
  uint64_t progress_ = 0;
  Clock::time_point progressed_ = Clock::now(), last_used_ = Clock::now();
};

}  // namespace farbuf
