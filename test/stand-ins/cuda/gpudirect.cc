// GPUDirect. A fake dma-buf is the allocation's memfd, reopened, with its file position at the start of the range.
#include <fcntl.h>
#include <unistd.h>

#include <mutex>

#include "stand_in.h"

namespace farbuf::cuda {
namespace {

std::mutex dmabufs_mutex;
auto& dmabuf_sizes = *new std::map<int, uint64_t>;

}  // namespace

Result cuMemGetHandleForAddressRange(void* handle, Address address, size_t size, int type, unsigned long long flags) {
  return entry([&] {
    int device = current_device();
    require(setting("FAKE_CUDA_DMABUF", 1) == 1, kNotSupported);
    auto range = find_range(address, size);
    auto page = static_cast<uint64_t>(::sysconf(_SC_PAGESIZE));
    require(range && range->sort == Range::Sort::Allocated && range->device == device, kInvalidValue);
    require(type == kRangeAsDmabuf && flags == 0 && size > 0 && address % page == 0 && size % page == 0, kInvalidValue);
    int fd = ::open(("/proc/self/fd/" + std::to_string(range->fd)).c_str(), O_RDWR);
    require(fd >= 0 && ::lseek(fd, static_cast<off_t>(address - range->address), SEEK_SET) >= 0, kOutOfMemory);
    *static_cast<int*>(handle) = fd;
    trace("dma-buf " + std::to_string(size));
    std::lock_guard lock(dmabufs_mutex);
    dmabuf_sizes[fd] = size;
  });
}

Result cuFlushGPUDirectRDMAWrites(int target, int scope) {
  return entry([&] {
    require(target == kFlushCurrentContext && scope == kFlushToOwner, kInvalidValue);
    trace("flush " + std::to_string(current_device()));
  });
}

// Returns a dma-buf's size, which the stand-in libibverbs counts against its BAR1 limit.
extern "C" __attribute__((visibility("default"))) uint64_t stand_in_dmabuf_size(int fd) {
  std::lock_guard lock(dmabufs_mutex);
  return dmabuf_sizes[fd];
}

// Stands in for nvidia_peermem: the stand-in libibverbs calls it to resolve a device address.
extern "C" __attribute__((visibility("default"))) uint8_t* stand_in_peer_memory(Address address, uint64_t bytes) {
  auto range = find_range(address, bytes);
  return range && range->sort != Range::Sort::Pinned ? range->contents_at(address) : nullptr;
}

}  // namespace farbuf::cuda
