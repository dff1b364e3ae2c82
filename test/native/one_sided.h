// Tests one-sided links on a fake NIC: a thread that calls memcpy. Each RDMA key is simply the memory's address.
#pragma once

#include <set>
#include <thread>

#include "node.h"

namespace farbuf::test {

class Nic {
 public:
  farbuf_poster poster() {
    return {FARBUF_ABI_VERSION,
            sizeof(farbuf_poster),
            this,
            [](void*) {},
            [](void*) {},
            [](void* self, const farbuf_move* move) { of(self).start(*move); },
            [](void* self, uint64_t id) { of(self).change([&] { of(self).cancelled_.insert(id); }); },
            [](void* self, const char*) { of(self).sever(); },
            [](void* self) { of(self).stop(); },
            [](void*) -> uint64_t { return 0; }};
  }

  void sever() {
    change([&] { severed_ = true; });
  }
  // While paused, the NIC completes nothing until sever() is called.
  void pause() {
    change([&] { paused_ = true; });
  }

 private:
  struct Posted {
    farbuf_move move;
    uint8_t *from, *to;
    uint64_t left;
  };

  static Nic& of(void* self) { return *static_cast<Nic*>(self); }

  void change(const std::function<void()>& apply) {
    std::lock_guard lock(mutex_);
    apply();
    changed_.notify_one();
  }

  void start(const farbuf_move& move) {
    auto at = [](const farbuf_move_end& end) { return pointer_to(end.key[0] + end.extents[0].address); };
    uint8_t *local = at(move.local), *remote = at(move.remote);
    Posted posted{move, move.writes ? local : remote, move.writes ? remote : local, move.local.extents[0].length};
    change([&] { posted_.push_back(posted); });
  }

  void stop() {
    change([&] { severed_ = stopped_ = true; });
    thread_.join();
  }

  void run() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return stopped_ || (!posted_.empty() && (severed_ || !paused_)); });
      if (posted_.empty()) return;
      Posted it = posted_.front();
      posted_.pop_front();
      bool broken = severed_, goes_on = !broken && !cancelled_.contains(it.move.id);
      lock.unlock();
      uint64_t step = goes_on ? std::min(it.left, KiB) : 0;
      std::memcpy(std::exchange(it.to, it.to + step), std::exchange(it.from, it.from + step), step);
      it.left -= step;
      int outcome = goes_on ? FARBUF_MOVE_LANDED : broken ? FARBUF_MOVE_BROKEN : FARBUF_MOVE_STOPPED;
      bool ends = !goes_on || it.left == 0;
      if (ends) it.move.done(it.move.context, it.move.id, outcome, "the NIC stopped");
      lock.lock();
      if (!ends) posted_.push_back(it);
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Posted> posted_;
  std::set<uint64_t> cancelled_;
  bool severed_ = false, paused_ = false, stopped_ = false;
  std::thread thread_{[this] { run(); }};
};

struct OneSidedPair {
  static constexpr uint64_t kShare = 7, kPiece = 16 * KiB, kCopies = 200;

  explicit OneSidedPair(wire::Type given) : type(given) {
    link->keep_remote_key(kShare, Layout::range(0, remote.size()), {reinterpret_cast<uint64_t>(remote.data())});
    link->keep_local_key(local.region->id, type, {local.region->address});
  }

  std::vector<Ticket> flood() {
    std::vector<Ticket> tickets;
    for (uint64_t at = 0; at < remote.size(); at += kPiece)
      tickets.push_back(node.copy(number, type, kShare, local.slice(at, kPiece), at));
    return tickets;
  }

  void expect_fenced(const std::vector<Ticket>& tickets, Code unless_ok) {
    for (Ticket ticket : tickets) {
      Event event = node.wait(ticket);
      CHECK(event.fenced && (event.status.ok() || event.status.code == unless_ok));
    }
  }

  wire::Type type;
  Bytes remote = pattern(kCopies * kPiece, 2);
  Nic nic;
  Node node;
  Buffer& local = node.allocate(Kind::Heap, remote.size(), 1);
  Ticket number = node.ticket();
  std::shared_ptr<OneSidedLink> link = node.engine.open_one_sided_link(number, nic.poster());
};

inline void add_one_sided_tests(Tests& tests) {
  for (wire::Type type : {wire::Type::Write, wire::Type::Read}) {
    auto add = [&](const char* title, void (*test)(OneSidedPair&)) {
      tests[std::string(type == wire::Type::Write ? "one-sided write: " : "one-sided read: ") + title] = [=] {
        OneSidedPair pair(type);
        test(pair);
      };
    };
    add("lands every byte", [](OneSidedPair& pair) {
      pair.expect_fenced(pair.flood(), Code::Ok);
      CHECK(pair.local.holds(pair.remote));
    });
    add("stops for free", [](OneSidedPair& pair) {
      auto tickets = pair.flood();
      pair.node.free(pair.local);
      pair.expect_fenced(tickets, Code::Stale);
    });
    add("stops when its key is withdrawn", [](OneSidedPair& pair) {
      auto tickets = pair.flood();
      Ticket unused = pair.node.ticket();
      pair.link->withdraw_local_key(pair.local.region->id, pair.type, pair.node.engine.settle_on_release(unused));
      pair.node.wait(unused);
      pair.local.heap = Bytes();
      pair.expect_fenced(tickets, Code::NoPath);
    });
    add("stops when cancelled", [](OneSidedPair& pair) {
      auto tickets = pair.flood();
      for (Ticket ticket : tickets) pair.node.engine.cancel(pair.number, ticket);
      pair.expect_fenced(tickets, Code::Aborted);
      pair.remote = Bytes();
      pair.local.heap = Bytes();
    });
    add("needs the peer's word to fence a broken write", [](OneSidedPair& pair) {
      pair.nic.pause();
      auto tickets = pair.flood();
      pair.nic.sever();
      pair.node.wait(pair.number);
      pair.link->report_peer(false);
      bool reads = pair.type == wire::Type::Read;
      for (Ticket ticket : tickets) {
        Event event = pair.node.wait(ticket);
        CHECK(event.fenced == reads && event.status.code == (reads ? Code::NoPath : Code::PeerLost));
      }
    });
    add("ends with the engine", [](OneSidedPair& pair) {
      pair.flood();
      pair.node.engine.close();
      pair.remote = Bytes();
      pair.local.heap = Bytes();
    });
  }
}

}  // namespace farbuf::test
