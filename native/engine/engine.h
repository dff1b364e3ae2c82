#pragma once

#include "engine/direct_copies.h"
#include "engine/leases.h"
#include "engine/local_work.h"
#include "engine/routes.h"
#include "link/link.h"
#include "link/one_sided_link.h"

namespace farbuf {

// Moves bytes along routes planned by the TypeScript code. Results arrive as events, matched by ticket. Any thread may
// call transfer() and cancel(); only the thread that created the engine may call the other methods.
class Engine {
 public:
  // `wake` is called, from any thread, when take_events() has something new.
  explicit Engine(std::function<void()> wake, Clock::duration polling = {});
  ~Engine() { close(); }

  const std::shared_ptr<Memory>& host() const { return context_.host; }

  // The ticket `released` settles once retire() has been called for the region and no peer maps it any more.
  RegionPtr add_region(std::shared_ptr<Memory> memory, uint64_t address, uint64_t size, Descriptor file,
                       Ticket released);
  void retire(const RegionPtr& region, Ticket fenced);

  void share(uint64_t id, LayoutPtr layout, bool writable) { context_.registry.share(id, std::move(layout), writable); }
  // Revokes a share when its ttl has passed.
  void lease(const Leases::Lease& lease) { context_.watcher.check_by(leases_.add(lease)); }
  // Restarts a lease's ttl. Returns false if the lease has already ended.
  bool renew(uint64_t id);
  void revoke(uint64_t id, Ticket fenced, bool expired = false);
  // Tracks an RDMA key that a peer was given, so that revoking the share also revokes the key. Making the returned job
  // fail revokes only this key.
  JobPtr add_grant(uint64_t share, const farbuf_grant& grant);

  void open_stream_link(Ticket link, std::vector<Descriptor> sockets, const LinkOptions& options = {});
  void open_stream_link(Ticket link, Pipes pipes, const LinkOptions& options);
  void open_mapping_link(Ticket link, Descriptor socket, Descriptor lifeline, std::shared_ptr<Memory> opener,
                         const LinkOptions& options = {}, std::vector<std::shared_ptr<Memory>> siblings = {});
  void open_message_link(Ticket link, std::vector<Descriptor> sockets, std::span<const farbuf_queue> queues,
                         const LinkOptions& options = {});
  std::shared_ptr<OneSidedLink> open_one_sided_link(Ticket link, const farbuf_poster& poster);
  void close_link(Ticket link, const Status& why);
  std::shared_ptr<Carrier> find_link(Ticket ticket);
  // Returns a token. The ticket settles when the token's last copy is destroyed.
  std::shared_ptr<void> settle_on_release(Ticket ticket);
  Watcher& watcher() { return context_.watcher; }

  Routes& routes() { return routes_; }

  // Starts a read or a write on its stored route, and returns the route. Does nothing if the order has no route or is
  // invalid: the planner then finds a route, or reports the error. `starting` is called just before the copy starts.
  std::optional<Route> transfer(uint32_t far_side, std::string transport, Order order,
                                const std::function<void(const Route&)>& starting = nullptr);
  // The returned object is never destroyed, since the threads that call it may outlive the engine.
  DirectCopies& open_direct_copies(const Deadlines& defaults);

  void submit(Ticket link, Order order);
  void copy(Ticket ticket, LayoutPtr from, LayoutPtr to, const Deadlines& deadlines = {}) {
    local_.copy(ticket, std::move(from), std::move(to), deadlines);
  }
  void checksum(Ticket ticket, LayoutPtr layout, const Deadlines& deadlines = {}) {
    local_.checksum(ticket, std::move(layout), deadlines);
  }

  // Pass 0 as `link` to cancel a copy or checksum within this process.
  void cancel(Ticket link, Ticket ticket);
  // Whether any of this node's own work is in flight.
  bool busy();
  Clock::duration unused_for(Ticket link);
  LinkCounters counters(Ticket link);

  // Returns the queued events. If `expected` is set and there are none, spins briefly for one first.
  std::vector<Event> take_events(bool expected = false);

  // Stops everything and waits for the engine's threads.
  void close();

 private:
  void add_link(Ticket ticket, std::shared_ptr<Link> link, const LinkOptions& options);
  std::vector<std::shared_ptr<Carrier>> all_links();
  void enforce_deadlines();

  Context context_;
  LocalWork local_{context_};
  Leases leases_;
  Routes routes_;
  uint64_t last_region_ = 0;
  std::vector<DirectCopies*> direct_;
  std::unordered_map<uint64_t, Link::Unanswered> unanswered_;  // keyed by peer

  std::mutex mutex_;
  std::unordered_map<Ticket, std::shared_ptr<Carrier>> links_;
  // Closed links whose orders have not all settled, and so still have deadlines.
  std::unordered_map<Ticket, std::shared_ptr<Carrier>> closing_;
  std::unordered_map<uint64_t, RegionPtr> regions_;
};

}  // namespace farbuf
