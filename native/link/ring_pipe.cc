#include "link/ring_pipe.h"

#include <algorithm>
#include <thread>

namespace farbuf {
namespace {

// Limits the file descriptors that have arrived but whose frames have not been read. The peer sends each descriptor
// just before its frame, so there are normally few.
constexpr size_t kMaxDescriptors = 16;

// The shortest and longest sleep before a sender retries a full ring. A full ring is rare. The sender polls, since
// the peer cannot wake it through the socket: this process's receiving thread would consume the wake-up byte.
constexpr std::chrono::microseconds kFirstNap{20}, kLongestNap{20'000};

// Steps through the buffers in `vectors` and through the ring together, for at most `limit` bytes. Calls
// move(buffer address, ring address, length) for each range that is contiguous in both.
template <typename Move>
uint64_t walk(RingPipe::Ring& ring, uint64_t count, uint64_t limit, std::span<iovec> vectors, Move move) {
  uint64_t moved = 0;
  for (const iovec& vector : vectors) {
    for (uint64_t done = 0; done < vector.iov_len && moved < limit;) {
      uint64_t at = (count + moved) % RingPipe::kCapacity;
      uint64_t step = std::min<uint64_t>({vector.iov_len - done, limit - moved, RingPipe::kCapacity - at});
      move(static_cast<uint8_t*>(vector.iov_base) + done, ring.bytes + at, step);
      done += step;
      moved += step;
    }
  }
  return moved;
}

uint64_t checked_fill(uint64_t written, uint64_t read) {
  if (written - read > RingPipe::kCapacity) throw Error(Code::Protocol, "a ring's counts are impossible");
  return written - read;
}

}  // namespace

RingPipe::RingPipe(Descriptor socket) : Pipe(std::move(socket)) {
  Descriptor file = platform::create_shared_memory(sizeof(Ring));
  outgoing_.emplace(sizeof(Ring), PROT_READ | PROT_WRITE, MAP_SHARED, file.get());
  if (!send_signal(kDescriptor, file.get())) throw Error(Code::NoPath, "cannot pass a descriptor to the peer");
}

// Returns the free bytes in the ring. It reloads the peer's counter only if needed, since that costs a cache miss.
uint64_t RingPipe::room(uint64_t wanted) {
  if (kCapacity - (written_ - peer_read_) < wanted) peer_read_ = ring_in(outgoing_).read.load();
  return kCapacity - checked_fill(written_, peer_read_);
}

uint64_t RingPipe::unread() {
  if (peer_written_ == read_ && incoming_) peer_written_ = ring_in(incoming_).written.load();
  return checked_fill(peer_written_, read_);
}

size_t RingPipe::send_some(std::span<iovec> vectors, int passed) {
  require_open();
  uint64_t limit = room(vectors.front().iov_len);
  if (limit == 0 || (passed >= 0 && !send_signal(kDescriptor, passed))) return 0;
  Ring& ring = ring_in(outgoing_);
  uint64_t sent =
      walk(ring, written_, limit, vectors, [](auto* ours, auto* at, size_t n) { std::memcpy(at, ours, n); });
  ring.written.store(written_ += sent);
  // The wake-up byte may be dropped if the socket is full: the bytes already there will wake the reader.
  if (ring.reader_asleep.load() && ring.reader_asleep.exchange(0)) send_signal(kWake);
  return sent;
}

size_t RingPipe::receive_some(std::span<iovec> vectors) {
  require_open();
  uint64_t limit = unread();
  if (limit == 0) return 0;
  Ring& ring = ring_in(incoming_);
  uint64_t taken = walk(ring, read_, limit, vectors, [](auto* ours, auto* at, size_t n) { std::memcpy(ours, at, n); });
  ring.read.store(read_ += taken, std::memory_order_release);
  return taken;
}

bool RingPipe::wait_readable(Milliseconds timeout) {
  if (incoming_) ring_in(incoming_).reader_asleep.store(1);
  if (unread() == 0) {
    if (!socket_.wait_readable(timeout)) return false;
    Status status = attempt([&] { receive_signal(); });
    // Deliver what the peer wrote before it closed.
    if (!status.ok() && unread() == 0) throw Error(status.code, status.message);
  }
  if (incoming_) ring_in(incoming_).reader_asleep.store(0);
  return true;
}

void RingPipe::wait_writable() {
  auto nap = kFirstNap;
  do {
    require_open();
    std::this_thread::sleep_for(std::exchange(nap, std::min(2 * nap, kLongestNap)));
  } while (room(1) == 0);
}

void RingPipe::shut_down() {
  open_ = false;
  Pipe::shut_down();
}

Descriptor RingPipe::take_descriptor() {
  while (descriptors_.empty()) {
    if (!receive_signal()) throw Error(Code::Protocol, "a frame came without its descriptor");
  }
  Descriptor taken = std::move(descriptors_.front());
  descriptors_.pop_front();
  return taken;
}

bool RingPipe::send_signal(Signal signal, int passed) {
  iovec vector{&signal, 1};
  return socket_.send_some({&vector, 1}, passed) == 1;
}

bool RingPipe::receive_signal() {
  Signal signal;
  iovec vector{&signal, 1};
  Descriptor passed;
  if (socket_.receive_some({&vector, 1}, &passed) == 0) return false;
  if (signal != kDescriptor) return true;
  if (incoming_) {
    if (descriptors_.size() == kMaxDescriptors) throw Error(Code::Protocol, "descriptors came without frames");
    descriptors_.push_back(std::move(passed));
  } else if (passed && platform::is_safe_to_map(passed.get(), sizeof(Ring))) {
    incoming_.emplace(sizeof(Ring), PROT_READ | PROT_WRITE, MAP_SHARED, passed.get());
  } else {
    throw Error(Code::NoPath, "the peer's ring cannot be mapped; this process may have too many files open");
  }
  return true;
}

void RingPipe::require_open() const {
  if (!open_) throw Error(Code::PeerLost, "the connection was closed");
}

}  // namespace farbuf
