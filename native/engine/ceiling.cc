#include "engine/ceiling.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <future>

#include "base/mapping.h"
#include "engine/copier.h"

namespace farbuf {
namespace {

constexpr uint64_t kLargestCall = uint64_t{1} << 30;

double rate_since(Clock::time_point start, uint64_t bytes) {
  return static_cast<double>(bytes) / std::chrono::duration<double>(Clock::now() - start).count();
}

// Connects two blocking TCP sockets over loopback, as a plain program would.
std::pair<Descriptor, Descriptor> loopback_pair() {
  Descriptor listener(::socket(AF_INET, SOCK_STREAM, 0)), client(::socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (::bind(listener.get(), generic, size) || ::listen(listener.get(), 1) ||
      ::getsockname(listener.get(), generic, &size) || ::connect(client.get(), generic, size)) {
    throw_errno(Code::NoPath, "cannot connect over loopback");
  }
  platform::suppress_sigpipe(client.get());
  return {std::move(client), Descriptor(::accept(listener.get(), nullptr, nullptr))};
}

// Calls `move` (send or recv) over the buffer repeatedly, until the time is up or the connection ends.
template <typename Move>
uint64_t cycle(uint8_t* data, uint64_t size, Clock::time_point until, Move move) {
  uint64_t total = 0;
  while (Clock::now() < until) {
    ssize_t moved = move(data + total % size, std::min(size - total % size, kLargestCall));
    if (moved == 0 || (moved < 0 && errno != EINTR)) break;
    if (moved > 0) total += static_cast<uint64_t>(moved);
  }
  return total;
}

}  // namespace

double copy_ceiling(const Layout& from, const Layout& to, Milliseconds duration) {
  copy_directly(from, to, 0, from.size());
  uint64_t bytes = 0;
  auto start = Clock::now();
  do {
    copy_directly(from, to, 0, from.size());
    bytes += from.size();
  } while (Clock::now() - start < duration);
  return rate_since(start, bytes);
}

double socket_ceiling(uint64_t size, unsigned streams, Milliseconds duration) {
  uint64_t part = (size + streams - 1) / streams;
  Mapping source(part * streams), target(part * streams);
  for (uint64_t i = 0; i < part * streams; i++) source.data()[i] = static_cast<uint8_t>(i * 131 >> 3);
  std::vector<std::pair<Descriptor, Descriptor>> pairs;
  for (unsigned i = 0; i < streams; i++) pairs.push_back(loopback_pair());

  auto start = Clock::now();
  std::vector<std::future<void>> senders;
  std::vector<std::future<uint64_t>> receivers;
  for (unsigned i = 0; i < streams; i++) {
    int out = pairs[i].first.get(), in = pairs[i].second.get();
    senders.push_back(std::async(std::launch::async, [=, data = source.data() + i * part] {
      cycle(data, part, start + duration,
            [=](void* at, size_t length) { return ::send(out, at, length, MSG_NOSIGNAL); });
      ::shutdown(out, SHUT_WR);
    }));
    receivers.push_back(std::async(std::launch::async, [=, data = target.data() + i * part] {
      return cycle(data, part, Clock::time_point::max(),
                   [=](void* at, size_t length) { return ::recv(in, at, length, 0); });
    }));
  }
  uint64_t bytes = 0;
  for (auto& receiver : receivers) bytes += receiver.get();
  return rate_since(start, bytes);
}

}  // namespace farbuf
