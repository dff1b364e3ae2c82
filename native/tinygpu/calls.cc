#include "tinygpu/calls.h"

#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

namespace farbuf::tinygpu {

Descriptor try_lock(const std::string& path) {
  // Like tinygrad, make a new file writable by all. Open an existing file without O_CREAT, since that flag can make the
  // open fail if another user owns the file.
  constexpr int kFlags = O_RDWR | O_CLOEXEC | O_NOFOLLOW;
  Descriptor file(::open(path.c_str(), kFlags | O_CREAT | O_EXCL, 0666));
  if (file) {
    ::fchmod(file.get(), 0666);
  } else if (errno == EEXIST) {
    file = Descriptor(::open(path.c_str(), kFlags));
  }
  if (!file) throw_errno(Code::Device, "cannot open the lock file " + path);
  if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0) return file;
  if (errno != EWOULDBLOCK) throw_errno(Code::Device, "cannot lock " + path);
  return {};
}

Descriptor try_connect(const std::string& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  if (path.size() >= sizeof address.sun_path) throw Error(Code::Limit, "the socket's path is too long: " + path);
  path.copy(address.sun_path, path.size());

  Descriptor socket(::socket(AF_UNIX, SOCK_STREAM, 0));
  if (!socket) throw_errno(Code::Limit, "cannot create a socket");
  ::fcntl(socket.get(), F_SETFD, FD_CLOEXEC);
  ::fcntl(socket.get(), F_SETFL, O_NONBLOCK);
  if (::connect(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0) return socket;
  if (errno != ENOENT && errno != ECONNREFUSED) throw_errno(Code::Device, "cannot connect to " + path);
  return {};
}

bool send(Socket& socket, std::span<uint8_t> bytes, Milliseconds timeout, int passed) {
  while (!bytes.empty()) {
    iovec rest{bytes.data(), bytes.size()};
    size_t sent = socket.send_some({&rest, 1}, passed);
    if (sent == 0 && !socket.wait_writable(timeout)) return false;
    if (sent > 0) passed = -1;
    bytes = bytes.subspan(sent);
  }
  return true;
}

bool receive(Socket& socket, std::span<uint8_t> bytes, Milliseconds timeout, Descriptor& passed) {
  while (!bytes.empty()) {
    iovec rest{bytes.data(), bytes.size()};
    size_t received = socket.receive_some({&rest, 1}, &passed);
    if (received == 0 && !socket.wait_readable(timeout)) return false;
    bytes = bytes.subspan(received);
  }
  return true;
}

}  // namespace farbuf::tinygpu
