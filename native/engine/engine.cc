#include "engine/engine.h"

#include "engine/overlap.h"
#include "link/mapping_link.h"
#include "link/message_link.h"
#include "link/stream_link.h"

namespace farbuf {

Engine::Engine(std::function<void()> wake, Clock::duration polling) : context_(std::move(wake), polling) {
  platform::reuse_large_blocks();
  // Run on a pool thread: closing a stalled link can unmap device memory, which would delay the watcher's heartbeats.
  context_.watcher.on_check([this] { context_.threads.run([this] { enforce_deadlines(); }); });
}

std::shared_ptr<void> Engine::settle_on_release(Ticket ticket) {
  return when_released([this, ticket] { context_.events.push({.ticket = ticket}); });
}

RegionPtr Engine::add_region(std::shared_ptr<Memory> memory, uint64_t address, uint64_t size, Descriptor file,
                             Ticket released) {
  auto region = std::make_shared<Region>(
      Region{std::move(memory), address, size, ++last_region_, std::move(file), settle_on_release(released)});
  region->mappable = region->file ? Region::Mappable::ByFile : Region::Mappable::ByHandle;
  std::lock_guard lock(mutex_);
  return regions_[region->id] = region;
}

void Engine::retire(const RegionPtr& region, Ticket fenced) {
  // `finish` runs on a pool thread, since unmapping device memory can be slow.
  auto finish = [this, region, fenced] {
    std::unique_lock lock(mutex_);
    auto links = links_;
    regions_.erase(region->id);
    lock.unlock();
    for (auto& [ticket, link] : links) link->recall(*region);
    region->file = Descriptor();
    region->mapping.reset();
    region->loan.reset();
    context_.events.push({.ticket = fenced});
  };
  context_.registry.retire(region, when_released([this, finish] { context_.threads.run(finish); }));
}

bool Engine::renew(uint64_t id) {
  auto found = leases_.remove(id);
  if (found) lease(*found);
  return found.has_value();
}

void Engine::revoke(uint64_t id, Ticket fenced, bool expired) {
  leases_.remove(id);
  context_.registry.revoke(id, settle_on_release(fenced), expired);
}

JobPtr Engine::add_grant(uint64_t share, const farbuf_grant& grant) {
  JobPtr job = context_.registry.admit_grant(share);
  auto hold = job->hold();
  if (!hold) throw Error(Code::Stale, "the share was revoked");
  grant.retain(grant.self);
  auto revoke = [grant, hold] {
    farbuf_error error;
    // If the key could not be revoked, leak `hold` on purpose. The job then never ends, so its memory is never reused.
    if (grant.revoke(grant.self, &error) != 0) new std::shared_ptr<void>(hold);
    grant.release(grant.self);
  };
  job->on_failure([this, revoke](const Status&) { context_.threads.run(revoke); });
  return job;
}

void Engine::open_stream_link(Ticket link, std::vector<Descriptor> sockets, const LinkOptions& options) {
  open_stream_link(link, pipes_over<SocketPipe>(sockets), options);
}

void Engine::open_stream_link(Ticket link, Pipes pipes, const LinkOptions& options) {
  add_link(link, std::make_shared<StreamLink>(context_, link, std::move(pipes)), options);
}

void Engine::open_mapping_link(Ticket link, Descriptor socket, Descriptor lifeline, std::shared_ptr<Memory> opener,
                               const LinkOptions& options, std::vector<std::shared_ptr<Memory>> siblings) {
  add_link(link,
           std::make_shared<MappingLink>(context_, link, std::move(socket), std::move(lifeline), std::move(opener),
                                         std::move(siblings)),
           options);
}

void Engine::open_message_link(Ticket link, std::vector<Descriptor> sockets, std::span<const farbuf_queue> queues,
                               const LinkOptions& options) {
  add_link(link, MessageLink::open(context_, link, std::move(sockets), queues), options);
}

void Engine::add_link(Ticket ticket, std::shared_ptr<Link> link, const LinkOptions& options) {
  std::erase_if(unanswered_, [](const auto& entry) { return entry.second.use_count() == 1; });
  auto& unanswered = unanswered_.try_emplace(options.peer, std::make_shared<std::atomic<uint64_t>>(0)).first->second;
  link->start(options, unanswered);
  std::lock_guard lock(mutex_);
  links_[ticket] = std::move(link);
}

std::shared_ptr<OneSidedLink> Engine::open_one_sided_link(Ticket ticket, const farbuf_poster& poster) {
  auto link = std::make_shared<OneSidedLink>(context_, ticket, poster);
  std::lock_guard lock(mutex_);
  links_[ticket] = link;
  return link;
}

std::shared_ptr<Carrier> Engine::find_link(Ticket ticket) {
  std::lock_guard lock(mutex_);
  auto found = links_.find(ticket);
  return found == links_.end() ? nullptr : found->second;
}

void Engine::close_link(Ticket link, const Status& why) {
  std::unique_lock lock(mutex_);
  auto found = links_.extract(link);
  if (!found) return;
  closing_[link] = found.mapped();
  lock.unlock();
  found.mapped()->close(why);
  context_.watcher.check_by(Clock::now());
}

void Engine::submit(Ticket link, Order order) {
  auto found = find_link(link);
  if (!found) throw Error(Code::PeerLost, "the link is closed");
  found->submit(std::move(order));
}

std::optional<Route> Engine::transfer(uint32_t far_side, std::string transport, Order order,
                                      const std::function<void(const Route&)>& starting) {
  // An invalid copy counts as having no route, so that the planner gets it and reports the error.
  bool writes = order.type == wire::Type::Write;
  const Layout& local = *order.local;
  if (local.size() == 0 || local.size() != order.selection->size()) return std::nullopt;
  if (overlaps_itself(writes ? *order.selection : local)) return std::nullopt;
  if (!writes && std::ranges::any_of(local.regions(), &Region::read_only)) return std::nullopt;
  auto route = routes_.find(RouteKey::of(far_side, order, std::move(transport)), order);
  auto link = route ? find_link(route->link) : nullptr;
  if (!link || !link->accepts(order)) return std::nullopt;
  if (starting) starting(*route);
  link->submit(std::move(order));
  return route;
}

DirectCopies& Engine::open_direct_copies(const Deadlines& defaults) {
  return *direct_.emplace_back(new DirectCopies(*this, defaults, context_.polling));
}

void Engine::cancel(Ticket link, Ticket ticket) {
  std::unique_lock lock(mutex_);
  auto found = links_.contains(link) ? links_[link] : closing_.contains(link) ? closing_[link] : nullptr;
  lock.unlock();
  found ? found->cancel(ticket) : local_.cancel(ticket);
}

std::vector<std::shared_ptr<Carrier>> Engine::all_links() {
  std::unique_lock lock(mutex_);
  std::vector<std::shared_ptr<Carrier>> all;
  for (const auto& [ticket, link] : closing_) all.push_back(link);
  for (const auto& [ticket, link] : links_) all.push_back(link);
  return all;
}

bool Engine::busy() {
  return local_.busy() || std::ranges::any_of(all_links(), [](auto& link) { return link->unused_for().count() == 0; });
}

Clock::duration Engine::unused_for(Ticket link) {
  auto found = find_link(link);
  return found ? found->unused_for() : Clock::duration::max();
}

void Engine::enforce_deadlines() {
  auto now = Clock::now();
  for (const auto& lease : leases_.take_expired(now)) revoke(lease.share, lease.expired, true);
  auto next = std::min(leases_.next_expiry(), local_.enforce_deadlines(now));
  for (const auto& link : all_links()) {
    auto wanted = link->enforce_deadlines(now);
    next = std::min(next, wanted);
    std::lock_guard lock(mutex_);
    if (wanted == kNever) std::erase_if(closing_, [&](const auto& entry) { return entry.second == link; });
  }
  context_.watcher.check_by(next);
}

LinkCounters Engine::counters(Ticket link) {
  auto found = find_link(link);
  return found ? found->counters() : LinkCounters{};
}

std::vector<Event> Engine::take_events(bool expected) {
  auto events = context_.events.take(expected ? context_.polling : Clock::duration::zero());
  for (Event& event : events) {
    if (!event.region || !event.status.ok()) continue;
    // Register a newly mapped peer region like a local one.
    event.region->id = ++last_region_;
    std::lock_guard lock(mutex_);
    regions_[event.region->id] = event.region;
  }
  return events;
}

void Engine::close() {
  for (DirectCopies* direct : direct_) direct->detach();
  std::unique_lock lock(mutex_);
  auto links = std::exchange(links_, {});
  auto closed = std::exchange(closing_, {});
  lock.unlock();
  for (auto& [ticket, link] : std::exchange(closed, {})) link->detach();
  for (auto& [ticket, link] : links) {
    link->close({Code::Aborted, "the node was closed"});
    link->detach();
  }
  context_.registry.stop_all();
  links.clear();
  context_.watcher.stop();
  context_.threads.join();
  for (DirectCopies* direct : std::exchange(direct_, {})) direct->abandon();
  // A view can keep its regions alive after the engine is gone, so clear the members that call back into the engine.
  for (auto& [id, region] : std::exchange(regions_, {})) {
    region->loan.reset();
    region->mapping.reset();
  }
}

}  // namespace farbuf
