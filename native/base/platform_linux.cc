#include <dirent.h>
#include <linux/mempolicy.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <memory>

#include "base/platform.h"

namespace farbuf::platform {
namespace {

constexpr unsigned kMostNodes = 1024, kWordBits = 8 * sizeof(unsigned long);

std::atomic<int> bound_node{-1};

bool bind_memory(unsigned node) {
  std::array<unsigned long, kMostNodes / kWordBits> mask{};
  mask[node / kWordBits] = 1ul << node % kWordBits;
  // Pass one more than the mask's size, since set_mempolicy reads one bit fewer than the count it is given.
  return ::syscall(SYS_set_mempolicy, MPOL_BIND, mask.data(), kMostNodes + 1) == 0;
}

struct CloseFolder {
  void operator()(DIR* folder) const { ::closedir(folder); }
};

}  // namespace

const int kPopulate = MAP_POPULATE;
const int kReceiveCloseOnExec = MSG_CMSG_CLOEXEC;

Descriptor create_shared_memory(uint64_t size) {
  Descriptor file(::memfd_create("farbuf", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file) throw_errno(Code::Limit, "cannot create shared memory");
  // Reserve the pages now, so that running out of memory is an error here instead of a SIGBUS during a copy.
  constexpr uint64_t kStep = 64 << 20;
  for (uint64_t done = 0; done < size;) {
    uint64_t step = std::min(kStep, size - done);
    if (::fallocate(file.get(), 0, static_cast<off_t>(done), static_cast<off_t>(step)) == 0) {
      done += step;
    } else if (errno != EINTR) {
      throw_errno(Code::OutOfMemory, "cannot reserve host memory");
    }
  }
  if (::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) throw_errno(Code::Device, "cannot seal shared memory");
  return file;
}

bool is_safe_to_map(int fd, uint64_t size) {
  struct stat info{};
  int seals = ::fcntl(fd, F_GET_SEALS);
  return seals >= 0 && (seals & F_SEAL_SHRINK) && ::fstat(fd, &info) == 0 &&
         static_cast<uint64_t>(info.st_size) >= size;
}

// Freeing a large block raises glibc's mmap threshold, so that later blocks come from the heap. mallopt could raise it
// too, but would override the program's own setting.
void reuse_large_blocks() {
  void* volatile block = std::malloc(4 << 20);
  std::free(block);
}

// Tags the socket with an unusual F_SETSIG value, which Python's `_embedded.py` looks for. The value has no other
// effect, because farbuf never turns on signal-driven I/O.
void mark_as_private(int socket) { ::fcntl(socket, F_SETSIG, 61); }

double delivery_rate(int socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  return ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 ? static_cast<double>(info.tcpi_delivery_rate)
                                                                        : 0;
}

void suppress_sigpipe(int) {}  // on Linux, sending with MSG_NOSIGNAL is enough

uid_t peer_user(int socket) {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) {
    throw_errno(Code::NoPath, "cannot tell who is at the other end of a local socket");
  }
  return credentials.uid;
}

unsigned usable_cores() {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return static_cast<unsigned>(::sysconf(_SC_NPROCESSORS_ONLN));
  return static_cast<unsigned>(CPU_COUNT(&allowed));
}

bool bind_to_numa_node(unsigned node, std::span<const unsigned> cpus) {
  if (node >= kMostNodes) throw Error(Code::Invalid, "there is no such NUMA node");
  cpu_set_t allowed, wanted;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    throw_errno(Code::Device, "cannot read this process's cores");
  CPU_ZERO(&wanted);
  for (unsigned cpu : cpus) CPU_SET(cpu, &wanted);
  CPU_AND(&wanted, &wanted, &allowed);
  if (CPU_COUNT(&wanted) == 0) throw Error(Code::Denied, "this process may use no core of that NUMA node");

  std::unique_ptr<DIR, CloseFolder> threads(::opendir("/proc/self/task"));
  if (!threads) throw_errno(Code::Device, "cannot list this process's threads");
  while (const dirent* entry = ::readdir(threads.get())) {
    pid_t thread = std::atoi(entry->d_name);
    if (thread > 0 && ::sched_setaffinity(thread, sizeof wanted, &wanted) != 0 && errno != ESRCH) {
      throw_errno(Code::Denied, "cannot pin a thread");
    }
  }
  if (!bind_memory(node)) return false;
  bound_node = static_cast<int>(node);
  return true;
}

void adopt_numa_binding() {
  if (int node = bound_node; node >= 0) bind_memory(static_cast<unsigned>(node));
}

}  // namespace farbuf::platform
