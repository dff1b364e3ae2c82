#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <map>

#include "stand_in.h"

namespace stand_in {
namespace {

struct Region : ibv_mr {
  uint8_t* contents;
  uint64_t iova;
  unsigned access;
  void* mapping;
  size_t mapped;
};

auto& regions = *new std::map<uint32_t, Region*>;
uint32_t last_key = 0x1000;
uint64_t pinned = 0;

uint64_t page_size() { return static_cast<uint64_t>(::sysconf(_SC_PAGESIZE)); }

uint8_t* gpu_memory_at(void* address, size_t length) {
  void* cuda = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  auto resolve =
      reinterpret_cast<uint8_t* (*)(void*, uint64_t)>(cuda ? ::dlsym(cuda, "stand_in_peer_memory") : nullptr);
  return resolve ? resolve(address, length) : nullptr;
}

int check_request(uint64_t start, size_t length, uint64_t iova, unsigned access) {
  if (length == 0 || length > setting("FAKE_VERBS_MAX_REGISTRATION", UINT64_MAX)) return EINVAL;
  if (start % page_size() != iova % page_size()) return EINVAL;
  if ((access & IBV_ACCESS_REMOTE_WRITE) && !(access & IBV_ACCESS_LOCAL_WRITE)) return EINVAL;
  return pinned + length > setting("FAKE_VERBS_PINNABLE", UINT64_MAX) ? ENOMEM : 0;
}

Region* add(const char* method, ibv_pd* domain, uint8_t* contents, size_t length, uint64_t iova, unsigned access) {
  last_key += 2;
  pinned += length;
  trace("register " + std::string(method) + " " + domain->context->device->name + " " + std::to_string(length) + " " +
        std::to_string(access & ~IBV_ACCESS_RELAXED_ORDERING));
  if (access & IBV_ACCESS_RELAXED_ORDERING) trace("relaxed " + std::to_string(length));
  return regions[last_key] =
             new Region{{domain->context, domain, nullptr, length, 0, last_key, last_key + 1}, contents, iova, access};
}

}  // namespace

uint8_t* translate(const ibv_pd* domain, uint32_t key, uint64_t address, uint64_t length, unsigned access) {
  bool remote = access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
  auto found = regions.find(key - remote);
  if (found == regions.end()) return nullptr;
  const Region& it = *found->second;
  uint64_t offset = address - it.iova;
  bool allowed =
      it.pd == domain && (it.access & access) == access && offset < it.length && length <= it.length - offset;
  return allowed ? it.contents + offset : nullptr;
}

}  // namespace stand_in

using namespace stand_in;

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* address, size_t length, uint64_t iova, unsigned access) {
  auto stalls = [&] { return length >= setting("FAKE_VERBS_STALLED_PINNING", UINT64_MAX); };
  if (stalls()) trace("pinning " + std::to_string(length));
  while (stalls()) ::usleep(1000);
  std::lock_guard lock(mutex);
  if (int number = check_request(reinterpret_cast<uint64_t>(address), length, iova, access))
    return refuse<ibv_mr>(number);
  uint8_t* gpu = gpu_memory_at(address, length);
  if (!gpu) return add("host", domain, static_cast<uint8_t*>(address), length, iova, access);
  return setting("FAKE_VERBS_PEERMEM", 0) ? add("peermem", domain, gpu, length, iova, access) : refuse<ibv_mr>(EFAULT);
}

// The stand-in libcuda leaves the descriptor's position at the start of the exported range.
ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* domain, uint64_t offset, size_t length, uint64_t iova, int fd, int access) {
  std::lock_guard lock(mutex);
  if (!setting("FAKE_VERBS_DMABUF", 1)) return refuse<ibv_mr>(EOPNOTSUPP);
  if (int number = check_request(offset, length, iova, access)) return refuse<ibv_mr>(number);
  void* mapping = ::mmap(nullptr, offset + length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, ::lseek(fd, 0, SEEK_CUR));
  if (mapping == MAP_FAILED) return nullptr;
  Region* region = add("dma-buf", domain, static_cast<uint8_t*>(mapping) + offset, length, iova, access);
  region->mapping = mapping;
  region->mapped = offset + length;
  return region;
}

int ibv_dereg_mr(ibv_mr* registered) {
  std::lock_guard lock(mutex);
  auto* region = static_cast<Region*>(registered);
  land_writes();
  regions.erase(region->lkey);
  pinned -= region->length;
  trace("deregister " + std::to_string(region->length));
  if (region->mapping) ::munmap(region->mapping, region->mapped);
  delete region;
  return 0;
}
