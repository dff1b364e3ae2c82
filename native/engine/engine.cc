#include "engine/engine.h"

#include "link/mapping_link.h"
#include "link/message_link.h"
#include "link/stream_link.h"

namespace farbuf {

std::shared_ptr<void> Engine::settle_on_release(Ticket ticket) {
  return when_released([this, ticket] { context_.events.push({.ticket = ticket}); });
}

RegionPtr Engine::add_region(std::shared_ptr<Memory> memory, uint64_t address, uint64_t size, Descriptor file,
                             Ticket released) {
  auto region = std::make_shared<Region>(
      Region{std::move(memory), address, size, ++last_region_, std::move(file), settle_on_release(released)});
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

void Engine::open_stream_link(Ticket link, std::vector<Descriptor> sockets) {
  add_link(link, std::make_shared<StreamLink>(context_, link, std::move(sockets)));
}

void Engine::open_mapping_link(Ticket link, Descriptor socket, Descriptor lifeline, std::shared_ptr<Memory> opener) {
  add_link(link,
           std::make_shared<MappingLink>(context_, link, std::move(socket), std::move(lifeline), std::move(opener)));
}

void Engine::open_message_link(Ticket link, std::vector<Descriptor> sockets, std::span<const farbuf_queue> queues) {
  add_link(link, std::make_shared<MessageLink>(context_, link, std::move(sockets), queues));
}

void Engine::add_link(Ticket ticket, std::shared_ptr<Link> link) {
  link->start();
  std::lock_guard lock(mutex_);
  links_[ticket] = std::move(link);
}

std::shared_ptr<Link> Engine::find_link(Ticket ticket) {
  std::lock_guard lock(mutex_);
  auto found = links_.find(ticket);
  return found == links_.end() ? nullptr : found->second;
}

void Engine::close_link(Ticket link, const Status& why) {
  std::unique_lock lock(mutex_);
  auto closing = links_.extract(link);
  lock.unlock();
  if (closing) closing.mapped()->close(why);
}

void Engine::submit(Ticket link, Order order) {
  auto found = find_link(link);
  if (!found) throw Error(Code::PeerLost, "the link is closed");
  found->submit(std::move(order));
}

JobPtr Engine::start_local(Ticket ticket, LayoutPtr layout, LayoutPtr source,
                           std::shared_ptr<std::vector<uint32_t>> sums) {
  JobPtr job =
      context_.registry.admit(std::move(layout), std::move(source), [this, ticket, sums](const Status& status) {
        std::unique_lock lock(mutex_);
        auto ended = local_jobs_.extract(ticket);
        lock.unlock();
        context_.events.push({.ticket = ticket,
                              .status = status,
                              .fenced = true,
                              .data = sums && status.ok() ? bytes_of(*sums) : Bytes{}});
      });
  std::lock_guard lock(mutex_);
  return local_jobs_[ticket] = job;
}

void Engine::copy(Ticket ticket, LayoutPtr from, LayoutPtr to) {
  context_.copier.copy(start_local(ticket, std::move(to), from, nullptr), from, [this] { local_progress_.touch(); });
}

void Engine::checksum(Ticket ticket, LayoutPtr layout) {
  auto sums = std::make_shared<std::vector<uint32_t>>();
  context_.copier.checksum(start_local(ticket, std::move(layout), nullptr, sums), sums,
                           [this] { local_progress_.touch(); });
}

void Engine::cancel(Ticket link, Ticket ticket) {
  if (auto found = find_link(link)) return found->cancel(ticket);
  std::unique_lock lock(mutex_);
  auto local = local_jobs_.find(ticket);
  if (local == local_jobs_.end()) return;
  JobPtr job = local->second;
  lock.unlock();
  job->finish({Code::Aborted, "the copy was cancelled"});
}

Clock::duration Engine::idle(Ticket link, Ticket ticket) {
  auto found = find_link(link);
  return found ? found->idle(ticket) : local_progress_.idle();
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
  std::unique_lock lock(mutex_);
  auto links = std::exchange(links_, {});
  lock.unlock();
  for (auto& [ticket, link] : links) link->close({Code::Aborted, "the node was closed"});
  context_.registry.stop_all();
  links.clear();
  context_.watcher.stop();
  context_.threads.join();
  // Views may outlive the engine, so drop their regions' callbacks into it.
  for (auto& [id, region] : std::exchange(regions_, {})) {
    region->loan.reset();
    region->mapping.reset();
  }
}

}  // namespace farbuf
