// Runs an engine without Node.js, on memory that the sanitizers can check.
#pragma once

#include <sys/socket.h>

#include "check.h"
#include "engine/engine.h"

namespace farbuf::test {

constexpr uint64_t KiB = 1 << 10, MiB = 1 << 20;

// Returns test bytes that depend on their position and on the seed, and are never zero.
[[gnu::no_sanitize("address", "undefined", "thread")]] inline Bytes pattern(uint64_t size, uint32_t seed) {
  auto words = std::make_unique_for_overwrite<uint64_t[]>(size / 8 + 1);
  uint64_t* word = words.get();
  for (uint64_t i = 0; i <= size / 8; i++)
    word[i] = (i + (uint64_t{seed} << 32)) * 0x9e3779b97f4a7c15 | 0x0101010101010101;
  return {reinterpret_cast<uint8_t*>(word), reinterpret_cast<uint8_t*>(word) + size};
}

// Fake device memory. Its addresses have a tag bit that makes direct CPU access fault, so every byte must be staged.
class Device : public Memory {
 public:
  static constexpr uint64_t kTag = uint64_t{1} << 62;

  bool cpu_reachable() const override { return false; }
  void read(const Layout& from, uint64_t position, uint64_t length, uint8_t* host) override {
    from.each_piece(position, length, [&](auto&, uint64_t at, uint64_t size) {
      std::memcpy(std::exchange(host, host + size), pointer_to(at - kTag), size);
    });
  }
  void write(const Layout& to, uint64_t position, uint64_t length, const uint8_t* host) override {
    to.each_piece(position, length, [&](auto&, uint64_t at, uint64_t size) {
      std::memcpy(pointer_to(at - kTag), std::exchange(host, host + size), size);
    });
  }
};

// Heap and Device memory come from malloc, where ASan reports a use after free. Only Shared can be mapped by a peer.
enum class Kind { Heap, Device, Shared };

struct Buffer {
  Bytes heap;
  std::unique_ptr<Mapping> pages;
  std::span<uint8_t> bytes;
  RegionPtr region;
  LayoutPtr whole;
  Ticket released = 0;

  void fill(const Bytes& contents) { std::memcpy(bytes.data(), contents.data(), bytes.size()); }
  bool holds(const Bytes& expected, uint64_t offset = 0) const {
    return std::memcmp(bytes.data() + offset, expected.data(), expected.size()) == 0;
  }
  LayoutPtr slice(uint64_t offset, uint64_t length) const { return whole->select(*Layout::range(offset, length)); }
};

class Node {
  // These are declared before `engine`, so that they are destroyed after it.
  std::mutex mutex_;
  std::condition_variable woken_;
  bool news_ = false;
  std::deque<Buffer> buffers_;

 public:
  Engine engine{[this] { wake(); }, std::chrono::microseconds(polling_us)};
  std::vector<Bytes> notifications;
  static inline int polling_us = 0;

  Ticket ticket() { return ++last_ticket_; }

  Buffer& allocate(Kind kind, uint64_t size, uint32_t seed) {
    Buffer& buffer = buffers_.emplace_back();
    Descriptor file;
    if (kind == Kind::Shared) {
      file = platform::create_shared_memory(size);
      buffer.pages = std::make_unique<Mapping>(size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get());
    } else {
      buffer.heap.resize(size);
    }
    buffer.bytes = {buffer.pages ? buffer.pages->data() : buffer.heap.data(), size};
    buffer.fill(pattern(size, seed));
    uint64_t address = reinterpret_cast<uint64_t>(buffer.bytes.data()) + (kind == Kind::Device ? Device::kTag : 0);
    auto memory = kind == Kind::Device ? device_ : engine.host();
    buffer.region = engine.add_region(memory, address, size, std::move(file), buffer.released = ticket());
    buffer.whole = Layout::whole(buffer.region);
    return buffer;
  }

  // Frees the buffer as soon as the engine reports it fenced, so that any later access is a use after free.
  void free(Buffer& buffer) {
    Ticket fenced = ticket();
    engine.retire(buffer.region, fenced);
    wait(fenced);
    wait(buffer.released);
    buffer = Buffer();
  }

  uint64_t share(LayoutPtr layout, bool writable = true) {
    uint64_t id = ticket();
    engine.share(id, std::move(layout), writable);
    return id;
  }

  void revoke(uint64_t share) {
    Ticket fenced = ticket();
    engine.revoke(share, fenced);
    wait(fenced);
  }

  Ticket submit(Ticket link, Order order) {
    Ticket submitted = order.ticket = ticket();
    engine.submit(link, std::move(order));
    return submitted;
  }

  // Starts a Write or Read between `local` and the same number of bytes at `offset` in the share.
  Ticket copy(Ticket link, wire::Type type, uint64_t share, const LayoutPtr& local, uint64_t offset = 0) {
    return submit(link,
                  {.type = type, .share = share, .selection = Layout::range(offset, local->size()), .local = local});
  }

  // Waits for an operation to settle, or for a link to close.
  Event wait(Ticket awaited) {
    while (!ended_.contains(awaited)) {
      std::vector<Event> events = engine.take_events(true);
      std::unique_lock lock(mutex_);
      if (events.empty())
        CHECK(woken_.wait_for(lock, std::chrono::seconds(120), [&] { return std::exchange(news_, false); }));
      lock.unlock();
      for (Event& event : events) {
        if (event.kind == Event::Kind::Notified) {
          notifications.push_back(std::move(event.data));
        } else {
          CHECK(ended_.emplace(event.ticket, std::move(event)).second);
        }
      }
    }
    return std::move(ended_.extract(awaited).mapped());
  }

  Code outcome(Ticket awaited) { return wait(awaited).status.code; }

 private:
  void wake() {
    std::lock_guard lock(mutex_);
    news_ = true;
    woken_.notify_one();
  }

  std::shared_ptr<Memory> device_ = std::make_shared<Device>();
  std::map<Ticket, Event> ended_;
  Ticket last_ticket_ = 0;
};

enum class Sort { Stream, Mapping, Message };

// The sockets that one end of a link holds.
using Sockets = std::vector<Descriptor>;

inline std::pair<Sockets, Sockets> socket_pairs(Sort sort) {
  std::pair<Sockets, Sockets> ends;
  for (int left = sort == Sort::Stream ? 3 : sort == Sort::Mapping ? 2 : 1; left > 0; left--) {
    auto [ours, theirs] = Socket::pair();
    ends.first.push_back(std::move(ours));
    ends.second.push_back(std::move(theirs));
  }
  return ends;
}

inline void send_all(Pipe& pipe, std::span<const uint8_t> bytes, int passed = -1) {
  while (!bytes.empty()) {
    iovec rest{const_cast<uint8_t*>(bytes.data()), bytes.size()};
    bytes = bytes.subspan(pipe.send_some({&rest, 1}, std::exchange(passed, -1)));
    if (!bytes.empty()) pipe.wait_writable();
  }
}

inline void end_writing(const Pipe& pipe) { ::shutdown(pipe.socket().fd(), SHUT_WR); }

inline Ticket open_link(Node& node, Sort sort, Sockets sockets, std::span<const farbuf_queue> queues = {}) {
  Ticket link = node.ticket();
  if (sort == Sort::Stream) node.engine.open_stream_link(link, std::move(sockets), {wire::kVersion});
  if (sort == Sort::Mapping)
    node.engine.open_mapping_link(link, std::move(sockets[0]), std::move(sockets[1]), node.engine.host(),
                                  {wire::kVersion});
  if (sort == Sort::Message) node.engine.open_message_link(link, std::move(sockets), queues, {wire::kVersion});
  return link;
}

}  // namespace farbuf::test
