#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <map>
#include <memory>

#include "stand_in.h"

namespace stand_in {
namespace {

// Identifies a dma-buf. NVIDIA's driver maps each dma-buf whole into BAR1. Two dma-bufs share a mapping only if they
// cover the same range.
struct Exported {
  ino_t allocation;
  off_t start;
  uint64_t size;
  auto operator<=>(const Exported&) const = default;
};

struct Pinned : Region {
  void* mapping = nullptr;
  size_t mapped = 0;
  Exported exported{};
};

auto& bar1_users = *new std::map<Exported, unsigned>;
uint64_t pinned = 0;

uint64_t page_size() { return static_cast<uint64_t>(::sysconf(_SC_PAGESIZE)); }

template <typename Function>
Function* from_cuda(const char* name) {
  void* cuda = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return reinterpret_cast<Function*>(cuda ? ::dlsym(cuda, name) : nullptr);
}

uint8_t* gpu_memory_at(void* address, size_t length) {
  auto resolve = from_cuda<uint8_t*(void*, uint64_t)>("stand_in_peer_memory");
  return resolve ? resolve(address, length) : nullptr;
}

// The stand-in libcuda leaves the descriptor's position at the start of the exported range.
Exported exported_by(int fd) {
  struct stat file{};
  ::fstat(fd, &file);
  auto size_of = from_cuda<uint64_t(int)>("stand_in_dmabuf_size");
  return {file.st_ino, ::lseek(fd, 0, SEEK_CUR), size_of ? size_of(fd) : 0};
}

bool fits_in_bar1(const Exported& exported) {
  uint64_t used = bar1_users.contains(exported) ? 0 : exported.size;
  for (const auto& entry : bar1_users) used += entry.first.size;
  return used <= setting("FAKE_VERBS_BAR1", UINT64_MAX);
}

int check_request(uint64_t start, size_t length, uint64_t iova, unsigned access) {
  if (length == 0 || length > setting("FAKE_VERBS_MAX_REGISTRATION", UINT64_MAX)) return EINVAL;
  if (start % page_size() != iova % page_size()) return EINVAL;
  if ((access & IBV_ACCESS_REMOTE_WRITE) && !(access & IBV_ACCESS_LOCAL_WRITE)) return EINVAL;
  return pinned + length > setting("FAKE_VERBS_PINNABLE", UINT64_MAX) ? ENOMEM : 0;
}

Pinned* add(const char* method, ibv_pd* domain, uint8_t* contents, size_t length, uint64_t iova, unsigned access) {
  auto region = std::make_unique<Pinned>(Region{{domain->context, domain, nullptr, length}, contents, iova, access});
  if (!add_keys(*region)) return refuse<Pinned>(ENOMEM);
  pinned += length;
  trace("register " + std::string(method) + " " + domain->context->device->name + " " + std::to_string(length) + " " +
        std::to_string(access & ~IBV_ACCESS_RELAXED_ORDERING));
  if (access & IBV_ACCESS_RELAXED_ORDERING) trace("relaxed " + std::to_string(length));
  return region.release();
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* address, size_t length, uint64_t iova, unsigned access) {
  auto stalls = [&] { return length >= setting("FAKE_VERBS_STALLED_PINNING", UINT64_MAX); };
  if (stalls()) trace("pinning " + std::to_string(length));
  while (stalls()) ::usleep(1000);
  ::usleep(static_cast<useconds_t>((length >> 20) * setting("FAKE_VERBS_PINNING_US_PER_MIB", 0)));
  std::lock_guard lock(mutex);
  if (int number = check_request(reinterpret_cast<uint64_t>(address), length, iova, access))
    return refuse<ibv_mr>(number);
  uint8_t* gpu = gpu_memory_at(address, length);
  if (!gpu) return add("host", domain, static_cast<uint8_t*>(address), length, iova, access);
  return setting("FAKE_VERBS_PEERMEM", 0) ? add("peermem", domain, gpu, length, iova, access) : refuse<ibv_mr>(EFAULT);
}

// Refuses IBV_ACCESS_MW_BIND: ibv_reg_mr(3) does not allow it for a dma-buf, and mlx5 binds no memory window to one.
ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* domain, uint64_t offset, size_t length, uint64_t iova, int fd, int access) {
  std::lock_guard lock(mutex);
  if (!setting("FAKE_VERBS_DMABUF", 1)) return refuse<ibv_mr>(EOPNOTSUPP);
  if (int number = check_request(offset, length, iova, access)) return refuse<ibv_mr>(number);
  if (access & IBV_ACCESS_MW_BIND) return refuse<ibv_mr>(EINVAL);
  Exported exported = exported_by(fd);
  if (!fits_in_bar1(exported)) return refuse<ibv_mr>(ENOMEM);
  void* mapping = ::mmap(nullptr, offset + length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, exported.start);
  if (mapping == MAP_FAILED) return nullptr;
  Pinned* region = add("dma-buf", domain, static_cast<uint8_t*>(mapping) + offset, length, iova, access);
  if (!region) {
    ::munmap(mapping, offset + length);
    return refuse<ibv_mr>(ENOMEM);
  }
  bar1_users[region->exported = exported]++;
  region->mapping = mapping;
  region->mapped = offset + length;
  return region;
}

int ibv_dereg_mr(ibv_mr* registered) {
  std::lock_guard lock(mutex);
  auto* region = static_cast<Pinned*>(registered);
  land_writes();
  remove_keys(*region);
  if (region->mapping && --bar1_users[region->exported] == 0) bar1_users.erase(region->exported);
  pinned -= region->length;
  trace("deregister " + std::to_string(region->length));
  if (region->mapping) ::munmap(region->mapping, region->mapped);
  delete region;
  return 0;
}
