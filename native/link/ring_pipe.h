#pragma once

#include <atomic>
#include <deque>
#include <optional>

#include "base/mapping.h"
#include "link/pipe.h"

namespace farbuf {

// A pipe between two processes on one host, with a shared-memory ring in each direction. It needs no system calls while
// both processes are awake. A socket carries one-byte signals that wake the reader or pass a descriptor. Each end first
// sends the descriptor of its own ring.
class RingPipe : public Pipe {
 public:
  static constexpr uint64_t kCapacity = 256 << 10;

  // The counters never wrap, and each has its own cache line. The peer can write here, so every value is checked.
  struct Ring {
    alignas(128) std::atomic<uint64_t> written;
    alignas(128) std::atomic<uint64_t> read;
    alignas(128) std::atomic<uint32_t> reader_asleep;
    alignas(128) uint8_t bytes[kCapacity];
  };
  enum Signal : uint8_t { kWake, kDescriptor };

  explicit RingPipe(Descriptor socket);

  size_t send_some(std::span<iovec> vectors, int passed) override;
  size_t receive_some(std::span<iovec> vectors) override;
  bool wait_readable(Milliseconds timeout) override;
  void wait_writable() override;
  void shut_down() override;

  // Returns the descriptor sent with the frame just received. Empty if this process is out of descriptors.
  Descriptor take_descriptor();

 private:
  static Ring& ring_in(const std::optional<Mapping>& pages) { return *reinterpret_cast<Ring*>(pages->data()); }

  uint64_t room(uint64_t wanted);
  uint64_t unread();
  bool send_signal(Signal signal, int passed = -1);
  bool receive_signal();
  void require_open() const;

  std::atomic<bool> open_ = true;

  std::optional<Mapping> outgoing_;
  uint64_t written_ = 0, peer_read_ = 0;

  alignas(128) std::optional<Mapping> incoming_;
  uint64_t read_ = 0, peer_written_ = 0;
  std::deque<Descriptor> descriptors_;
};

}  // namespace farbuf
