#include "base/socket.h"

#include <poll.h>
#include <sys/socket.h>

#include <cstring>

#include "base/platform.h"

namespace farbuf {
namespace {

union PassedDescriptor {
  cmsghdr header;
  char space[CMSG_SPACE(sizeof(int))];
};

msghdr message_of(std::span<iovec> vectors) {
  msghdr message{};
  message.msg_iov = vectors.data();
  message.msg_iovlen = static_cast<decltype(message.msg_iovlen)>(vectors.size());
  return message;
}

size_t bytes_moved(ssize_t result) {
  if (result >= 0) return static_cast<size_t>(result);
  if (errno == EAGAIN || errno == EINTR || errno == ENOBUFS) return 0;
  throw_errno(Code::PeerLost, "the connection broke");
}

}  // namespace

Socket::Socket(Descriptor descriptor) : descriptor_(std::move(descriptor)) {
  ::fcntl(fd(), F_SETFL, ::fcntl(fd(), F_GETFL) | O_NONBLOCK);
  platform::suppress_sigpipe(fd());
}

std::pair<Descriptor, Descriptor> Socket::pair() {
  int ends[2];
  if (::socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) throw_errno(Code::Limit, "cannot create a socket pair");
  for (int end : ends) {
    ::fcntl(end, F_SETFD, FD_CLOEXEC);
    platform::mark_as_private(end);
  }
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

size_t Socket::send_some(std::span<iovec> vectors, int passed) {
  msghdr message = message_of(vectors);
  PassedDescriptor control{};
  if (passed >= 0) {
    message.msg_control = control.space;
    message.msg_controllen = sizeof control.space;
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    control.header.cmsg_len = CMSG_LEN(sizeof passed);
    std::memcpy(CMSG_DATA(&control.header), &passed, sizeof passed);
  }
  ssize_t result = ::sendmsg(fd(), &message, MSG_NOSIGNAL);
  // macOS reports EMSGSIZE when a full socket has no room for the descriptor.
  if (result < 0 && passed >= 0 && errno == EMSGSIZE) return 0;
  return bytes_moved(result);
}

size_t Socket::receive_some(std::span<iovec> vectors, Descriptor* passed) {
  msghdr message = message_of(vectors);
  PassedDescriptor control{};
  if (passed) {
    message.msg_control = control.space;
    message.msg_controllen = CMSG_LEN(sizeof(int));  // room for exactly one descriptor
  }
  ssize_t result = ::recvmsg(fd(), &message, platform::kReceiveCloseOnExec);
  if (result == 0) throw Error(Code::PeerLost, "the connection was closed");
  if (result > 0 && passed && control.header.cmsg_type == SCM_RIGHTS &&
      control.header.cmsg_len >= CMSG_LEN(sizeof(int))) {
    int received;
    std::memcpy(&received, CMSG_DATA(&control.header), sizeof received);
    *passed = Descriptor(received);
    ::fcntl(received, F_SETFD, FD_CLOEXEC);  // macOS has no MSG_CMSG_CLOEXEC
  }
  return bytes_moved(result);
}

bool Socket::wait(short events, Milliseconds timeout) const {
  pollfd entry{fd(), events, 0};
  return ::poll(&entry, 1, static_cast<int>(timeout.count())) != 0;
}

bool Socket::wait_readable(Milliseconds timeout) { return wait(POLLIN, timeout); }
bool Socket::wait_writable(Milliseconds timeout) const { return wait(POLLOUT, timeout); }

void Socket::shut_down() { ::shutdown(fd(), SHUT_RDWR); }
void Socket::end_writing() { ::shutdown(fd(), SHUT_WR); }

}  // namespace farbuf
