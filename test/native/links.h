// Tests two engines over each type of link. A write after a copy has ended shows up as a use after free or a data race.
#pragma once

#include "cable.h"
#include "codec.h"
#include "node.h"

namespace farbuf::test {

using wire::Type;

struct Setup {
  const char* name;
  Sort sort;
  Kind source, destination;
  // Gives a message link a second, low-latency socket, and gives a cancelled copy's messages 1 s to complete.
  bool like_thunderbolt = false;
};

struct Pair {
  explicit Pair(const Setup& given, size_t rails = 2) : setup(given), cables(setup.sort == Sort::Message ? rails : 0) {
    auto [ours, theirs] = socket_pairs(setup.sort);
    std::vector<farbuf_queue> queues[2];
    for (Cable& cable : cables) {
      for (int side : {0, 1}) queues[side].push_back(cable.queue(side, setup.like_thunderbolt ? 1000 : 0));
    }
    if (setup.like_thunderbolt) {
      auto [here, there] = Socket::pair();
      ours.push_back(std::move(here));
      theirs.push_back(std::move(there));
    }
    link = open_link(initiator, setup.sort, std::move(ours), queues[0]);
    owners_link = open_link(owner, setup.sort, std::move(theirs), queues[1]);
  }

  // The two buffers of one copy. The source is filled with pattern(size, 1), and the destination with pattern(size, 2).
  struct Ends {
    Buffer &local, &remote, &source, &destination;
    uint64_t share;
  };

  Ends prepare(Type type, uint64_t size) {
    bool writing = type == Type::Write;
    Buffer& source = (writing ? initiator : owner).allocate(setup.source, size, 1);
    Buffer& destination = (writing ? owner : initiator).allocate(setup.destination, size, 2);
    Buffer& remote = writing ? destination : source;
    return {writing ? source : destination, remote, source, destination, owner.share(remote.whole)};
  }

  Code copy_whole(Type type, const Ends& ends) {
    return initiator.outcome(initiator.copy(link, type, ends.share, ends.local.whole));
  }

  // Starts one large copy, then 300 copies of `piece` bytes each. That is more requests than a link sends at once.
  std::vector<Ticket> flood(Type type, const Ends& ends, uint64_t piece = 4 * KiB) {
    uint64_t large = ends.local.bytes.size() - 300 * piece;
    std::vector<Ticket> tickets{initiator.copy(link, type, ends.share, ends.local.slice(0, large))};
    for (uint64_t at = large; at < ends.local.bytes.size(); at += piece)
      tickets.push_back(initiator.copy(link, type, ends.share, ends.local.slice(at, piece), at));
    return tickets;
  }

  // Takes the owner's registry lock, so that ThreadSanitizer sees the owner's finished jobs as happening before this
  // call. The sanitizer cannot infer that from the shared-memory ring, which the two ends map at different addresses.
  void catch_up() { owner.share(Layout::range(0, 1)); }

  void expect_all(const std::vector<Ticket>& tickets, Code unless_ok) {
    for (Ticket ticket : tickets) {
      Code code = initiator.outcome(ticket);
      CHECK(code == Code::Ok || code == unless_ok);
    }
  }

  Setup setup;
  std::deque<Cable> cables;
  Node initiator, owner;
  Ticket link, owners_link;
};

constexpr uint64_t kFloodBytes = 3 * MiB;

inline void carries_pages(const Setup& setup, Type type) {
  Pair pair(setup);
  for (uint64_t piece : {1ul, 13ul, 4 * KiB, 4 * KiB + 1, 50 * KiB + 3}) {
    std::vector<uint32_t> indices;
    for (uint32_t i = 0; i < 31; i++) indices.push_back(i * 7 % 31);
    uint64_t stride = piece + 5, size = 31 * stride + 3;
    auto ends = pair.prepare(type, size);
    LayoutPtr pages = Layout::pages(3, piece, stride, IndexTable::of(indices)), range = Layout::range(1, pages->size());
    auto [local, remote] = type == Type::Write ? std::pair(range, pages) : std::pair(pages, range);
    Order order{.type = type, .share = ends.share, .selection = remote, .local = ends.local.whole->select(*local)};
    CHECK(pair.initiator.outcome(pair.initiator.submit(pair.link, order)) == Code::Ok);

    Ticket here = pair.initiator.ticket();
    pair.initiator.engine.checksum(here, order.local);
    Ticket there = pair.initiator.submit(pair.link, {.type = Type::Checksum, .share = ends.share, .selection = remote});
    CHECK(pair.initiator.wait(here).data == pair.initiator.wait(there).data);
    pair.catch_up();
    Bytes expected = pattern(size, 2);
    for (size_t i = 0; i < 31; i++)
      std::memcpy(&expected[3 + indices[i] * stride], &ends.source.bytes[1 + i * piece], piece);
    CHECK(ends.destination.holds(expected));
  }
}

inline void survives_frees(const Setup& setup, Type type) {
  Pair pair(setup);
  for (bool at_owner : {true, false}) {
    auto ends = pair.prepare(type, kFloodBytes);
    auto tickets = pair.flood(type, ends);
    at_owner ? pair.owner.free(ends.remote) : pair.initiator.free(ends.local);
    pair.expect_all(tickets, Code::Stale);
    at_owner ? pair.initiator.free(ends.local) : pair.owner.free(ends.remote);
  }
}

inline void fences_a_revoke(const Setup& setup, Type type) {
  Pair pair(setup);
  auto ends = pair.prepare(type, kFloodBytes);
  Bytes marker = pattern(kFloodBytes, 3);
  auto tickets = pair.flood(type, ends);
  pair.owner.revoke(ends.share);
  ends.remote.fill(marker);
  pair.expect_all(tickets, Code::Stale);
  CHECK(ends.remote.holds(marker));
  CHECK(pair.copy_whole(type, ends) == Code::Stale);
}

inline void fences_cancels(const Setup& setup, Type type) {
  constexpr uint64_t kPiece = 70 * KiB, kCount = 60;
  Pair pair(setup);
  auto ends = pair.prepare(type, kPiece * kCount);
  Bytes expected = pattern(kPiece * kCount, 1);
  std::vector<Ticket> tickets;
  for (uint64_t at = 0; at < expected.size(); at += kPiece)
    tickets.push_back(pair.initiator.copy(pair.link, type, ends.share, ends.local.slice(at, kPiece), at));
  for (size_t i = kCount; i-- > 0;) {
    if (i % 3 == 0) pair.initiator.engine.cancel(pair.link, tickets[i]);
  }
  for (size_t i = 0; i < kCount; i++) {
    Event event = pair.initiator.wait(tickets[i]);
    pair.catch_up();
    if (event.status.ok()) continue;
    CHECK(i % 3 == 0 && event.status.code == Code::Aborted && (event.fenced || type == Type::Read));
    for (uint8_t* bytes : {expected.data(), ends.destination.bytes.data()}) std::memset(bytes + i * kPiece, 0, kPiece);
  }
  CHECK(ends.destination.holds(expected));
}

inline void settles_when_an_end_closes(const Setup& setup, Type type) {
  for (bool owner_goes : {true, false}) {
    Pair pair(setup);
    auto ends = pair.prepare(type, kFloodBytes);
    auto tickets = pair.flood(type, ends);
    (owner_goes ? pair.owner : pair.initiator).engine.close();
    for (Ticket ticket : tickets) pair.initiator.wait(ticket);
    CHECK(owner_goes ? pair.initiator.outcome(pair.link) != Code::Ok
                     : pair.owner.outcome(pair.owners_link) != Code::Ok);
    owner_goes ? pair.initiator.free(ends.local) : pair.owner.free(ends.remote);
  }
}

inline void carries_small_messages(const Setup& setup) {
  for (size_t rails : {1, 2, 3, 4}) {
    Pair pair(setup, rails);
    for (uint64_t size : {1ul, 2ul, 4 * KiB - 1, 4 * KiB, 4 * KiB + 1, 64 * KiB}) {
      for (Type type : {Type::Write, Type::Read}) {
        auto ends = pair.prepare(type, size);
        CHECK(pair.copy_whole(type, ends) == Code::Ok);
        CHECK(ends.destination.holds(pattern(size, 1)));
      }
    }
  }
}

inline void notices_a_lost_message(const Setup& setup) {
  Pair pair(setup, 1);
  auto ends = pair.prepare(Type::Write, MiB);
  pair.cables[0].lose(2);
  CHECK(pair.copy_whole(Type::Write, ends) == Code::NoPath);
  CHECK(pair.copy_whole(Type::Write, ends) == Code::Ok && ends.destination.holds(pattern(MiB, 1)));
}

// Cancels one of two compressed copies. The other must succeed, even if the cancel makes the link recreate its queues.
inline void compresses_beside_a_cancel(const Setup& setup, Type type) {
  Pair pair(setup);
  std::mt19937 random(1);
  Bytes values = normal_values(MiB, kFloatTypes[0], 1, random);
  auto start = [&](const Pair::Ends& ends) {
    ends.source.fill(values);
    return pair.initiator.submit(pair.link, {.type = type,
                                             .share = ends.share,
                                             .selection = Layout::range(0, values.size()),
                                             .local = ends.local.whole,
                                             .compression = Compression::Always});
  };
  auto kept = pair.prepare(type, values.size()), cancelled = pair.prepare(type, values.size());
  Ticket first = start(kept), second = start(cancelled);
  auto small = pair.prepare(type, 1);
  CHECK(pair.copy_whole(type, small) == Code::Ok);
  pair.initiator.engine.cancel(pair.link, second);
  Event outcome = pair.initiator.wait(first);
  pair.initiator.wait(second);
  pair.catch_up();
  CHECK(outcome.status.ok() && outcome.saved > values.size() / 8 && kept.destination.holds(values));
}

inline void maps_a_share(const Setup& setup) {
  Pair pair(setup);
  auto ends = pair.prepare(Type::Read, MiB);
  Order order{.type = Type::Map, .share = ends.share, .selection = Layout::range(100, 1000), .writable = true};
  RegionPtr mapped = pair.initiator.wait(pair.initiator.submit(pair.link, order)).region;
  CHECK(mapped && mapped->size == 1000);
  pointer_to(mapped->address)[0] = 0;
  CHECK(ends.remote.bytes[100] == 0);
  pair.owner.free(ends.remote);
  CHECK(pointer_to(mapped->address)[999] == pattern(MiB, 1)[1099]);
}

inline void copies_locally() {
  Node node;
  for (Kind from : {Kind::Heap, Kind::Device}) {
    for (Kind to : {Kind::Heap, Kind::Device}) {
      Buffer &source = node.allocate(from, 5 * MiB, 1), &destination = node.allocate(to, 5 * MiB, 2);
      Ticket whole = node.ticket(), stopped = node.ticket();
      node.engine.copy(whole, source.whole, destination.whole);
      CHECK(node.outcome(whole) == Code::Ok && destination.holds(source.heap));
      node.engine.copy(stopped, source.whole, destination.whole);
      node.free(source);
      node.free(destination);
      node.wait(stopped);
    }
  }
}

inline void misses_heartbeats() {
  Node node;
  auto [ours, silent] = Socket::pair();
  Ticket heartbeat = node.ticket();
  node.engine.watcher().start_heartbeat(heartbeat, std::move(ours), Milliseconds(5), Milliseconds(30));
  CHECK(node.outcome(heartbeat) == Code::PeerLost);
}

inline void add_link_tests(Tests& tests) {
  static constexpr Setup kStream{"a stream link", Sort::Stream, Kind::Heap, Kind::Heap},
      kStaged{"a stream link between devices", Sort::Stream, Kind::Device, Kind::Device},
      kMapping{"a mapping link", Sort::Mapping, Kind::Shared, Kind::Heap},
      kMessage{"a message link", Sort::Message, Kind::Heap, Kind::Heap},
      kStagedMessage{"a message link between devices", Sort::Message, Kind::Device, Kind::Device},
      kDraining{"a message link with a shortcut", Sort::Message, Kind::Heap, Kind::Device, true};
  const std::pair<const char*, void (*)(const Setup&, Type)> for_all[] = {
      {"carries pages", carries_pages},
      {"touches no memory that either end has freed", survives_frees},
      {"touches no memory after a revoke", fences_a_revoke},
      {"lands no byte after a cancel, and keeps other copies whole", fences_cancels},
      {"settles every copy when either end closes", settles_when_an_end_closes}};
  for (const Setup& setup : {kStream, kStaged, kMapping, kMessage, kStagedMessage, kDraining}) {
    for (auto [title, test] : for_all) {
      tests[std::string(setup.name) + " " + title] = [setup, run = test] {
        for (Type type : {Type::Write, Type::Read}) {
          Node::polling_us = type == Type::Write ? 0 : 20;
          run(setup, type);
        }
      };
    }
  }
  tests["a message link carries 1 byte to 64 KiB over one to four queues"] = [] { carries_small_messages(kMessage); };
  tests["a message link compresses beside a cancelled copy"] = [] {
    for (const Setup& setup : {kStagedMessage, kDraining}) {
      for (Type type : {Type::Write, Type::Read}) compresses_beside_a_cancel(setup, type);
    }
  };
  tests["a message link notices a lost message, and goes on"] = [] { notices_a_lost_message(kMessage); };
  tests["a mapping link maps a share, which outlives its region"] = [] { maps_a_share(kMapping); };
  tests["local copies stop when their memory is freed"] = copies_locally;
  tests["a silent heartbeat ends"] = misses_heartbeats;
}

}  // namespace farbuf::test
