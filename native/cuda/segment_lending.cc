// Passes the file descriptors of GPU memory segments between processes. A farbuf_handle cannot hold descriptors, so it
// holds a socket's name and a secret that identifies the memory. The importing process sends the secret to that socket.
// It receives the number of segments, then each segment's size and descriptor.
#include <sys/socket.h>
#include <sys/un.h>

#include <cstdio>
#include <thread>

#include "base/platform.h"
#include "base/socket.h"
#include "cuda/segments.h"

namespace farbuf::cuda {
namespace {

constexpr Milliseconds kTimeout(5000);

// The socket is in the abstract namespace, so a killed process leaves no file behind.
sockaddr_un address_of(const Secret& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  std::snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "farbuf-cuda-%08x%08x%08x%08x", name[0], name[1],
                name[2], name[3]);
  return address;
}

Socket trusted(Descriptor connected) {
  if (platform::peer_user(connected.get()) != ::geteuid()) throw Error(Code::NoPath, "the peer runs as another user");
  return Socket(std::move(connected));
}

// Messages are small, so they are never sent or received in part.
template <typename T>
void send(Socket& socket, T value, int passed = -1) {
  iovec data{&value, sizeof value};
  while (socket.send_some({&data, 1}, passed) == 0) {
    if (!socket.wait_writable(kTimeout)) throw Error(Code::NoPath, "timed out sending GPU memory segments to the peer");
  }
}

template <typename T>
T receive(Socket& socket, Descriptor* passed = nullptr) {
  T value{};
  iovec data{&value, sizeof value};
  if (!socket.wait_readable(kTimeout) || socket.receive_some({&data, 1}, passed) != sizeof value) {
    throw Error(Code::NoPath, "the peer did not hand over its GPU memory segments");
  }
  return value;
}

void lend_to(Socket borrower) {
  Segments segments = find_segments(receive<Secret>(borrower));
  if (!segments) return;
  send<uint64_t>(borrower, segments->size());
  for (const Segment& segment : *segments) send(borrower, segment.size, segment.file.get());
}

Secret start_lending() {
  Secret name = make_secret();
  sockaddr_un address = address_of(name);
  Descriptor listener(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (!listener || ::bind(listener.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(listener.get(), SOMAXCONN) != 0) {
    throw_errno(Code::NoPath, "cannot open a socket to lend GPU memory segments");
  }
  std::thread([socket = std::move(listener)] {
    while (true) {
      Descriptor connected(::accept4(socket.get(), nullptr, nullptr, SOCK_CLOEXEC));
      if (!connected) std::this_thread::sleep_for(Milliseconds(100));  // probably out of descriptors
      if (connected) attempt([&] { lend_to(trusted(std::move(connected))); });
    }
  }).detach();
  return name;
}

}  // namespace

SegmentsTicket lend_segments(const MappedSegments& mapped) {
  static const Secret lender = start_lending();
  return {lender, mapped.secret};
}

Segments borrow_segments(const SegmentsTicket& ticket) {
  sockaddr_un address = address_of(ticket.lender);
  Descriptor connected(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!connected || ::connect(connected.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    throw_errno(Code::NoPath, "cannot fetch the peer's GPU memory segments, which needs one network namespace");
  }
  Socket lender = trusted(std::move(connected));
  send(lender, ticket.mapping);
  auto segments = std::make_shared<std::vector<Segment>>();
  for (auto left = receive<uint64_t>(lender); left > 0; left--) {
    Segment& segment = segments->emplace_back();
    segment.size = receive<uint64_t>(lender, &segment.file);
    if (!segment.file) throw Error(Code::NoPath, "a segment's descriptor did not arrive; too many may be open");
  }
  return segments;
}

}  // namespace farbuf::cuda
