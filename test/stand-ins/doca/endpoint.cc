// Requests cross a Unix socket in bursts. A burst is a header, then the packets, then the data of any RDMA writes.
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "fabric.h"

namespace fabric {
namespace {

constexpr size_t kMostPackets = 256;
constexpr int kLandingDelayMs = 5;

struct Header {
  uint32_t sender, sequence, mtu, packets, bytes;
};

struct Packet {
  uint64_t address;
  uint32_t key, length;
  bool reads;
};

// The reply to a burst. If the burst ended in a read, the bytes that were read follow the reply.
struct Answer {
  uint32_t packets;
  Syndrome syndrome;
};

template <typename Call>
bool at_address(int socket, uint32_t number, Call call) {
  sockaddr_un address{AF_UNIX};
  std::snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "farbuf-stand-in-nic-%u-%u", ::getuid(), number);
  return call(socket, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0;
}

void limit_wait(int socket, int option) {
  auto ms = static_cast<long>(stand_in::setting("FAKE_DOCA_RETRY_MS", 20'000));
  timeval limit{ms / 1000, ms % 1000 * 1000};
  ::setsockopt(socket, SOL_SOCKET, option, &limit, sizeof limit);
}

farbuf::Descriptor new_socket() { return farbuf::Descriptor(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)); }

template <typename Move>
bool move_all(size_t size, Move move) {
  for (size_t done = 0; done < size;) {
    ssize_t moved = move(done);
    if (moved > 0) done += moved;
    if (moved == 0 || (moved < 0 && errno != EINTR)) return false;
  }
  return true;
}

bool put(int socket, const void* bytes, size_t size) {
  return move_all(size, [&](size_t done) {
    return ::send(socket, static_cast<const char*>(bytes) + done, size - done, MSG_NOSIGNAL);
  });
}

// Gives up if the optional `alarm` descriptor becomes readable.
bool take(int socket, void* bytes, size_t size, int alarm = -1) {
  return move_all(size, [&](size_t done) -> ssize_t {
    pollfd waits[] = {{socket, POLLIN, 0}, {alarm, POLLIN, 0}};
    if (alarm >= 0 && (::poll(waits, 2, -1) < 0 || waits[1].revents)) return waits[1].revents ? 0 : -1;
    return ::recv(socket, static_cast<char*>(bytes) + done, size - done, 0);
  });
}

}  // namespace

struct Endpoint::Burst {
  std::vector<Packet> packets;
  // For each packet, its request and the offset into that request.
  std::vector<std::pair<const Request*, uint32_t>> origins;
  size_t bytes = 0;
};

bool is_reachable(const ibv_context* context, const ibv_ah_attr& address) {
  return stand_in::destination_of(stand_in::number_of(context), address) != stand_in::kNone;
}

Endpoint::Endpoint(ibv_pd* domain)
    : domain_(domain), listener_(new_socket()), outgoing_(new_socket()), alarm_(::eventfd(0, EFD_CLOEXEC)) {
  if (!listener_ || !outgoing_ || !alarm_) stand_in::violation("no descriptors are left");
  do number_ = std::random_device{}() & 0xffffff;
  while (!at_address(listener_.get(), number_, ::bind));
  for (int option : {SO_RCVTIMEO, SO_SNDTIMEO}) limit_wait(outgoing_.get(), option);
}

Endpoint::~Endpoint() {
  ::eventfd_write(alarm_.get(), 1);
  if (responder_.joinable()) responder_.join();
}

void Endpoint::connect(const Path& path, bool answers) {
  path_ = path;
  if (!answers || !path.reaches_peer) return;
  ::listen(listener_.get(), 1);
  responder_ = std::thread([this] { answer(); });
}

void Endpoint::interrupt() { ::shutdown(outgoing_.get(), SHUT_RDWR); }

Outcome Endpoint::execute(std::span<const Request> requests) {
  if (failed_) return {0, kFlushed};
  uint32_t offset = 0;
  for (size_t next = 0; next < requests.size();) {
    Burst burst;
    while (next < requests.size() && burst.packets.size() < kMostPackets && burst.bytes < kLargestBurst) {
      const Request& request = requests[next];
      auto length = static_cast<uint32_t>(std::min<size_t>(request.length - offset, kLargestBurst - burst.bytes));
      burst.packets.push_back({request.remote + offset, request.remote_key, length, request.reads});
      burst.origins.emplace_back(&request, offset);
      burst.bytes += length;
      if ((offset += length) == request.length) next++, offset = 0;
      if (request.reads) break;
    }
    size_t succeeded = 0;
    if (Syndrome syndrome = send(burst, succeeded)) {
      failed_ = true;
      return {static_cast<size_t>(burst.origins[succeeded].first - requests.data()), syndrome};
    }
  }
  return {requests.size(), kSuccess};
}

Syndrome Endpoint::send(Burst& burst, size_t& succeeded) {
  auto local_piece = [&](size_t index, Piece& piece) {
    auto [request, offset] = burst.origins[index];
    piece = {reinterpret_cast<uint64_t>(request->payload), request->length, false};
    return request->is_inline ||
           find_piece(domain_, request->local_key, request->local + offset, burst.packets[index].length,
                      request->reads * IBV_ACCESS_LOCAL_WRITE, piece);
  };
  Syndrome refusal = kSuccess;
  Header header{number_, path_.sequence, path_.mtu, 0, 0};
  std::vector<uint8_t> bytes(burst.bytes);
  {
    std::lock_guard lock(stand_in::mutex);
    std::vector<Piece> sources;
    for (Piece piece; header.packets < burst.packets.size(); header.packets++) {
      if (burst.origins[header.packets].first->malformed) refusal = kLocalOperation;
      if (!refusal && !local_piece(header.packets, piece)) refusal = kLocalProtection;
      if (refusal) break;
      if (burst.packets[header.packets].reads) continue;
      sources.push_back(piece);
      header.bytes += static_cast<uint32_t>(piece.length);
    }
    gather(sources, bytes.data());
  }

  int socket = outgoing_.get();
  dialled_ = dialled_ || (path_.reaches_peer && at_address(socket, path_.peer, ::connect));
  Answer answer;
  if (!dialled_ || !put(socket, &header, sizeof header) ||
      !put(socket, burst.packets.data(), header.packets * sizeof(Packet)) || !put(socket, bytes.data(), header.bytes) ||
      !take(socket, &answer, sizeof answer)) {
    return kRetriesExceeded;
  }
  succeeded = answer.packets;
  if (answer.syndrome || refusal) return answer.syndrome ? answer.syndrome : refusal;
  if (!burst.packets.back().reads) return kSuccess;

  Piece sink;
  if (!take(socket, bytes.data(), burst.packets[--succeeded].length)) return kRetriesExceeded;
  std::lock_guard lock(stand_in::mutex);
  if (!local_piece(succeeded, sink)) return kLocalProtection;
  scatter({&sink, 1}, bytes.data());
  return kSuccess;
}

void Endpoint::answer() {
  pollfd waits[] = {{listener_.get(), POLLIN, 0}, {alarm_.get(), POLLIN, 0}};
  while (::poll(waits, 2, -1) < 0) continue;
  if (waits[1].revents) return;
  farbuf::Descriptor socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  limit_wait(socket.get(), SO_SNDTIMEO);
  while (answer_burst(socket.get())) continue;
}

bool Endpoint::answer_burst(int socket) {
  Header header;
  if (!take(socket, &header, sizeof header, alarm_.get())) return false;
  if (header.sender != path_.peer || header.sequence != path_.peer_sequence || header.mtu != path_.mtu) return false;
  std::vector<Packet> packets(header.packets);
  std::vector<uint8_t> bytes(header.bytes), returned;
  if (!take(socket, packets.data(), packets.size() * sizeof(Packet), alarm_.get())) return false;
  if (!take(socket, bytes.data(), bytes.size(), alarm_.get())) return false;

  std::vector<Piece> pieces;
  auto judge = [&] {
    pieces.clear();
    for (Piece piece; const Packet& it : packets) {
      unsigned access = it.reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
      if (!find_piece(domain_, it.key, it.address, it.length, access, piece)) break;
      pieces.push_back(piece);
    }
    return Answer{static_cast<uint32_t>(pieces.size()), pieces.size() < packets.size() ? kRemoteAccess : kSuccess};
  };

  std::unique_lock lock(stand_in::mutex);
  Answer answer = judge();
  if (answer.syndrome || packets.empty() || packets.back().reads) {
    bool reads = !answer.syndrome && !packets.empty();
    scatter(std::span(pieces).first(pieces.size() - reads), bytes.data());
    returned.resize(reads ? pieces.back().length : 0);
    gather(std::span(pieces).last(reads), returned.data());
    lock.unlock();
    return put(socket, &answer, sizeof answer) && put(socket, returned.data(), returned.size()) && !answer.syndrome;
  }

  lock.unlock();
  bool acknowledged = put(socket, &answer, sizeof answer);
  pollfd more{socket, POLLIN, 0};
  ::poll(&more, 1, kLandingDelayMs);
  lock.lock();
  // Check the keys again, since they may have been revoked while the lock was released.
  answer = judge();
  scatter(pieces, bytes.data());
  return acknowledged && !answer.syndrome;
}

}  // namespace fabric
