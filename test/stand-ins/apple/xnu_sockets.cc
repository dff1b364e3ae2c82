// Imposes XNU's socket behaviour on a Linux process (bsd/kern/uipc_usrreq.c, uipc_syscalls.c).
//
//   FAKE_LOCAL_NETWORK   an address prefix, such as "127.0.1.", that Local Network privacy blocks for this process
#include <arpa/inet.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstring>
#include <thread>

#include "stand_in.h"
#include "xnu.h"

namespace {

constexpr size_t kLongestPath = 103;
constexpr int kBufferBytes = 8 << 10;

int with_small_buffer(int socket, int domain) {
  int half = kBufferBytes / 2;  // Linux doubles the SO_SNDBUF value
  if (socket >= 0 && domain == AF_UNIX) ::setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &half, sizeof half);
  return socket;
}

bool path_is_too_long(const sockaddr* address, socklen_t size) {
  const char* path = reinterpret_cast<const sockaddr_un*>(address)->sun_path;
  return address->sa_family == AF_UNIX && ::strnlen(path, size - offsetof(sockaddr_un, sun_path)) > kLongestPath;
}

bool is_forbidden(const sockaddr* address) {
  std::string network = apple::text_setting("FAKE_LOCAL_NETWORK");
  if (network.empty() || address->sa_family != AF_INET) return false;
  return std::string_view(::inet_ntoa(reinterpret_cast<const sockaddr_in*>(address)->sin_addr)).starts_with(network);
}

bool is_too_long(const msghdr* message) { return apple::total(message->msg_iov, message->msg_iovlen) > INT_MAX; }

ino_t socket_identity(int file) {
  struct stat info{};
  return ::fstat(file, &info) == 0 && S_ISSOCK(info.st_mode) ? info.st_ino : 0;
}

bool has_unread(int carrier) {
  int unread = 0;
  return ::ioctl(carrier, SIOCOUTQ, &unread) == 0 && unread > 0;
}

// Incremented when a descriptor is sent on a socket that has no unread data. So if this number has changed, the
// descriptors sent before have been received.
std::atomic<unsigned> fresh_starts = 0;

// Imitates XNU's garbage collector. `passed` is a socket that is being sent over `carrier`. If the sender closes
// `passed` before it is received, the read side of `passed` is shut down.
void collect_if_closed_in_flight(int carrier, int passed) {
  ino_t identity = socket_identity(passed);
  if (!identity) return;
  auto duplicate = [](int file) { return ::fcntl(file, F_DUPFD_CLOEXEC, 0); };
  // Give the thread a duplicate of `carrier`, since the sender may close the original at once.
  std::thread([=, own_carrier = duplicate(carrier), copy = duplicate(passed), start = fresh_starts.load()] {
    for (bool in_flight = true, held = true; in_flight && held; ::usleep(1000)) {
      held = socket_identity(passed) == identity;
      in_flight = has_unread(own_carrier) && fresh_starts == start;
      if (in_flight && !held) ::shutdown(copy, SHUT_RD);
    }
    ::close(copy);
    ::close(own_carrier);
  }).detach();
}

}  // namespace

EXPORT int socket(int domain, int type, int protocol) noexcept {
  return with_small_buffer(REAL(socket)(domain, type, protocol), domain);
}

EXPORT int socketpair(int domain, int type, int protocol, int ends[2]) noexcept {
  if (REAL(socketpair)(domain, type, protocol, ends) != 0) return -1;
  for (int side : {0, 1}) with_small_buffer(ends[side], domain);
  return 0;
}

EXPORT int accept4(int listener, sockaddr* address, socklen_t* size, int flags) {
  int domain = 0;
  socklen_t domain_size = sizeof domain;
  ::getsockopt(listener, SOL_SOCKET, SO_DOMAIN, &domain, &domain_size);
  return with_small_buffer(REAL(accept4)(listener, address, size, flags), domain);
}

EXPORT int bind(int socket, const sockaddr* address, socklen_t size) noexcept {
  return path_is_too_long(address, size) ? (errno = EINVAL, -1) : REAL(bind)(socket, address, size);
}

EXPORT int connect(int socket, const sockaddr* address, socklen_t size) {
  if (is_forbidden(address)) return errno = EHOSTUNREACH, -1;
  return path_is_too_long(address, size) ? (errno = EINVAL, -1) : REAL(connect)(socket, address, size);
}

EXPORT ssize_t recvmsg(int socket, msghdr* message, int flags) {
  return is_too_long(message) ? (errno = EINVAL, -1) : REAL(recvmsg)(socket, message, flags);
}

EXPORT ssize_t sendmsg(int socket, const msghdr* message, int flags) {
  if (is_too_long(message)) return errno = EINVAL, -1;
  cmsghdr* rights = CMSG_FIRSTHDR(message);
  if (!rights || rights->cmsg_type != SCM_RIGHTS) return REAL(sendmsg)(socket, message, flags);
  if (!has_unread(socket)) fresh_starts++;
  ssize_t sent = REAL(sendmsg)(socket, message, flags);
  if (sent >= 0) collect_if_closed_in_flight(socket, *reinterpret_cast<int*>(CMSG_DATA(rights)));
  return sent;
}

EXPORT int getpeereid(int socket, uid_t* user, gid_t* group) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return -1;
  *user = peer.uid;
  *group = peer.gid;
  return 0;
}
