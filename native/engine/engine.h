#pragma once

#include "link/link.h"

namespace farbuf {

// Moves bytes along paths that the caller chooses. Call it from one thread. Results arrive as events, matched by
// ticket.
class Engine {
 public:
  // `wake` is called, from any thread, when take_events() has something new.
  explicit Engine(std::function<void()> wake, Clock::duration polling = {}) : context_(std::move(wake), polling) {
    platform::reuse_large_blocks();
  }
  ~Engine() { close(); }

  const std::shared_ptr<Memory>& host() const { return context_.host; }

  // `released` settles once the region has been retired and no peer maps it any more.
  RegionPtr add_region(std::shared_ptr<Memory> memory, uint64_t address, uint64_t size, Descriptor file,
                       Ticket released);
  void retire(const RegionPtr& region, Ticket fenced);

  void share(uint64_t id, LayoutPtr layout, bool writable) { context_.registry.share(id, std::move(layout), writable); }
  void revoke(uint64_t id, Ticket fenced, bool expired = false) {
    context_.registry.revoke(id, settle_on_release(fenced), expired);
  }

  void open_stream_link(Ticket link, std::vector<Descriptor> sockets);
  void open_mapping_link(Ticket link, Descriptor socket, Descriptor lifeline, std::shared_ptr<Memory> opener);
  void open_message_link(Ticket link, std::vector<Descriptor> sockets, std::span<const farbuf_queue> queues);
  void close_link(Ticket link, const Status& why);
  Watcher& watcher() { return context_.watcher; }

  void submit(Ticket link, Order order);
  void copy(Ticket ticket, LayoutPtr from, LayoutPtr to);
  void checksum(Ticket ticket, LayoutPtr layout);

  // Link 0 means copies and checksums within this process.
  void cancel(Ticket link, Ticket ticket);
  Clock::duration idle(Ticket link, Ticket ticket);
  LinkCounters counters(Ticket link);

  // If `expected` is set, spins briefly for an event first.
  std::vector<Event> take_events(bool expected = false);

  // Stops everything and waits for the engine's threads.
  void close();

 private:
  std::shared_ptr<void> settle_on_release(Ticket ticket);
  void add_link(Ticket ticket, std::shared_ptr<Link> link);
  std::shared_ptr<Link> find_link(Ticket ticket);
  JobPtr start_local(Ticket ticket, LayoutPtr layout, LayoutPtr source, std::shared_ptr<std::vector<uint32_t>> sums);

  Context context_;
  uint64_t last_region_ = 0;
  Activity local_progress_;

  std::mutex mutex_;
  std::unordered_map<Ticket, std::shared_ptr<Link>> links_;
  std::unordered_map<Ticket, JobPtr> local_jobs_;
  std::unordered_map<uint64_t, RegionPtr> regions_;
};

}  // namespace farbuf
