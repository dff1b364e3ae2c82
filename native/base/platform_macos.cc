#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cstdio>
#include <cstdlib>

#include "base/platform.h"

namespace farbuf::platform {

const int kPopulate = 0;
const int kReceiveCloseOnExec = 0;

Descriptor create_shared_memory(uint64_t size) {
  char name[32];  // the longest name that shm_open takes is 31 bytes
  std::snprintf(name, sizeof name, "/farbuf-%08x%08x", ::arc4random(), ::arc4random());
  Descriptor file(::shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600));
  if (!file) throw_errno(Code::Limit, "cannot create shared memory");
  ::shm_unlink(name);
  if (::ftruncate(file.get(), static_cast<off_t>(size)) != 0)
    throw_errno(Code::OutOfMemory, "cannot reserve host memory");
  return file;
}

// No seal against shrinking is needed, since macOS lets the size of shared memory be set only once.
bool is_safe_to_map(int fd, uint64_t size) {
  struct stat info{};
  return ::fstat(fd, &info) == 0 && static_cast<uint64_t>(info.st_size) >= size;
}

void reuse_large_blocks() {}  // macOS's malloc already reuses large blocks

void mark_as_private(int) {}  // only embedded nodes need this, and they do not run on macOS

double delivery_rate(int) { return 0; }

void suppress_sigpipe(int socket) {
  int on = 1;
  ::setsockopt(socket, SOL_SOCKET, SO_NOSIGPIPE, &on, sizeof on);
}

uid_t peer_user(int socket) {
  uid_t user;
  gid_t group;
  if (::getpeereid(socket, &user, &group) != 0) {
    throw_errno(Code::NoPath, "cannot tell who is at the other end of a local socket");
  }
  return user;
}

unsigned usable_cores() { return static_cast<unsigned>(::sysconf(_SC_NPROCESSORS_ONLN)); }

bool bind_to_numa_node(unsigned, std::span<const unsigned>) { throw Error(Code::Invalid, "macOS has no NUMA nodes"); }

void adopt_numa_binding() {}

}  // namespace farbuf::platform
