// Tests how an engine treats malformed and excessive requests, which a raw socket sends to it.
#pragma once

#include "node.h"

namespace farbuf::test {

class RawPeer {
 public:
  explicit RawPeer(Node& node) : RawPeer(node, socket_pairs(Sort::Stream)) {}

  void send(wire::Header header, const Bytes& body = {}) { send_bytes(wire::frame(header, body)); }
  void send_bytes(const Bytes& bytes) { send_all(express_, bytes); }
  void hang_up() { end_writing(express_); }

  void request(wire::Type type, uint64_t share, const Bytes& body) {
    send({.type = type, .id = ++last_id_, .subject = share}, body);
  }

  wire::Header next_done() {
    for (wire::Header header;;) {
      express_.receive_all(&header, sizeof header);
      Bytes body(header.body_size);
      express_.receive_all(body.data(), body.size());
      if (header.type == wire::Type::Done) return header;
    }
  }

  Ticket link;

 private:
  RawPeer(Node& node, std::pair<Sockets, Sockets> ends)
      : link(open_link(node, Sort::Stream, std::move(ends.first))),
        sockets_(std::move(ends.second)),
        express_(std::move(sockets_[0])) {}

  Sockets sockets_;
  SocketPipe express_;
  uint64_t last_id_ = 0;
};

inline Bytes selection(uint64_t offset, uint64_t size, uint64_t count = 0) {
  Bytes body;
  append(body, uint32_t{1});
  append(body, wire::RunRecord{0, offset, size, 0, count});
  return body;
}

inline void refuses_requests() {
  Node node;
  Buffer& buffer = node.allocate(Kind::Heap, 300, 1);
  uint64_t writable = node.share(buffer.slice(100, 100)), read_only = node.share(buffer.whole, false);
  RawPeer peer(node);
  auto write = [&](uint64_t share, const Bytes& body) {
    peer.request(wire::Type::Write, share, body);
    return peer.next_done().status;
  };
  CHECK(write(writable, selection(UINT64_MAX, 2)) == Code::OutOfRange);
  CHECK(write(writable, selection(99, 2)) == Code::OutOfRange);
  CHECK(write(writable, selection(0, uint64_t{1} << 62)) == Code::Limit);
  CHECK(write(writable, selection(0, 1, uint64_t{1} << 62)) == Code::Limit);
  CHECK(write(writable, selection(0, 1, 1000)) == Code::Protocol);
  CHECK(write(writable, selection(0, 0)) == Code::Invalid);
  CHECK(write(read_only, selection(0, 1)) == Code::Denied);
  CHECK(write(999, selection(0, 1)) == Code::Stale);
  // The engine drops the payload of a refused request, and the link keeps working.
  peer.send({.type = wire::Type::WriteData, .id = 7, .length = 1});
  peer.send_bytes({0});
  peer.request(wire::Type::Checksum, read_only, selection(0, 300));
  CHECK(peer.next_done().status == Code::Ok && buffer.holds(pattern(300, 1)));
}

inline void closes_a_broken_link() {
  Node node;
  Buffer& buffer = node.allocate(Kind::Heap, 300, 1);
  uint64_t share = node.share(buffer.slice(100, 100));
  auto after = [&](const std::function<void(RawPeer&)>& offence) {
    RawPeer peer(node);
    offence(peer);
    return node.outcome(peer.link);
  };
  CHECK(after([](RawPeer& peer) { peer.send_bytes(Bytes(31, 1)), peer.hang_up(); }) == Code::PeerLost);
  CHECK(after([](RawPeer& peer) { peer.send({.type = wire::Type::Notify, .id = 2}); }) == Code::Protocol);
  CHECK(after([](RawPeer& peer) { peer.send({.type = wire::Type::Done, .id = 1}); }) == Code::Protocol);
  CHECK(after([](RawPeer& peer) {
          Bytes header;
          append(header, wire::Header{.type = wire::Type::Notify, .body_size = limits::kFrameBodyBytes + 1, .id = 1});
          peer.send_bytes(header);
        }) == Code::Protocol);
  CHECK(after([&](RawPeer& peer) {
          peer.request(wire::Type::Write, share, selection(0, 100));
          peer.send({.type = wire::Type::WriteData, .id = 1, .subject = UINT64_MAX, .length = 2});
        }) == Code::Protocol);
  CHECK(after([&](RawPeer& peer) {
          for (size_t i = 0; i <= limits::kWindowRequests; i++) peer.request(wire::Type::Write, share, selection(0, 1));
        }) == Code::Protocol);
  CHECK(buffer.holds(pattern(300, 1)));
}

inline void bounds_the_memory_of_requests() {
  constexpr uint64_t kRuns = 50'000, kCost = kRuns * (sizeof(farbuf_run) + sizeof(Layout::Origin));
  Node node;
  Buffer& buffer = node.allocate(Kind::Heap, 2 * kRuns, 1);
  LayoutBuilder scattered;
  for (uint64_t i = 0; i < kRuns; i++) scattered.add(buffer.region, buffer.region->address + 2 * i, 1);
  uint64_t share = node.share(scattered.build()), fitting = limits::kServedMemoryBytes / kCost;
  RawPeer peer(node);
  for (uint64_t i = 0; i <= fitting; i++) peer.request(wire::Type::Write, share, selection(0, kRuns));
  wire::Header refusal = peer.next_done();
  CHECK(refusal.id == fitting + 1 && refusal.status == Code::Limit);

  peer.send({.type = wire::Type::Cancel, .id = 1});
  CHECK(peer.next_done().status == Code::Aborted);
  peer.request(wire::Type::Checksum, share, selection(0, kRuns));
  CHECK(peer.next_done().status == Code::Ok);
}

inline void add_refusal_tests(Tests& tests) {
  tests["an owner refuses requests that wrap, claim too much or lack the right, and serves on"] = refuses_requests;
  tests["an owner closes a link whose frames are cut off, out of order, too large or too many"] = closes_a_broken_link;
  tests["an owner bounds the memory that one link's requests take"] = bounds_the_memory_of_requests;
}

}  // namespace farbuf::test
