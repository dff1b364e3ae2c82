#include <dirent.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <memory>

#include "base/error.h"
#include "base/numa.h"

namespace farbuf::numa {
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

bool bind_process(unsigned node, std::span<const unsigned> cpus) {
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

void adopt_binding() {
  if (int node = bound_node; node >= 0) bind_memory(static_cast<unsigned>(node));
}

}  // namespace farbuf::numa
