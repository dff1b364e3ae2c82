// The virtual memory API. A physical allocation is a memfd. Each handle to it holds a separate file descriptor.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <mutex>

#include "stand_in.h"

namespace farbuf::cuda {
namespace {

constexpr uint64_t kGranularity = 2 << 20;

struct Physical {
  int fd;
  bool exportable;
};

struct Properties {
  int type, handle_types, location_type, device;
};

struct Mapped {
  uint64_t size;
  Physical physical;
};

std::mutex mutex;
auto& mapped = *new std::map<Address, Mapped>;

int duplicate(int fd) {
  int copy = ::fcntl(fd, F_DUPFD_CLOEXEC, 0);
  require(copy >= 0, kInvalidValue);
  return copy;
}

uint64_t handle_of(int fd, bool exportable) { return reinterpret_cast<uint64_t>(new Physical{fd, exportable}); }
Physical& physical_of(uint64_t handle) { return *reinterpret_cast<Physical*>(handle); }

uint8_t* reserved_contents(Address address, uint64_t size) {
  auto range = find_range(address, size);
  require(range && range->sort == Range::Sort::Reserved, kInvalidValue);
  return range->contents_at(address);
}

void* reserve(void* at, uint64_t size) {
  return ::mmap(at, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
}

}  // namespace

std::pair<Address, uint64_t> mapping_at(Address address) {
  std::lock_guard lock(mutex);
  auto after = mapped.upper_bound(address);
  require(after != mapped.begin() && address - std::prev(after)->first < std::prev(after)->second.size, kInvalidValue);
  return {std::prev(after)->first, std::prev(after)->second.size};
}

Result cuMemAddressReserve(Address* address, size_t size, size_t, Address, uint64_t) {
  return entry([&] {
    require(size > 0 && size % kGranularity == 0, kInvalidValue);
    *address = reinterpret_cast<Address>(reserve(nullptr, size));
    auto* contents = static_cast<uint8_t*>(reserve(nullptr, size));
    add_range(std::shared_ptr<Range>(new Range{Range::Sort::Reserved, current_device(), *address, size, contents}));
  });
}

Result cuMemAddressFree(Address address, size_t size) {
  return entry([&] {
    std::lock_guard lock(mutex);
    require(mapped.lower_bound(address) == mapped.lower_bound(address + size), kInvalidValue);
    take_range(address, Range::Sort::Reserved, kInvalidValue);
    trace("addresses-freed");
  });
}

Result cuMemImportFromShareableHandle(uint64_t* handle, void* fd, int type) {
  return entry([&] {
    require(type == kHandleFileDescriptor, kNotSupported);
    *handle = handle_of(duplicate(static_cast<int>(reinterpret_cast<intptr_t>(fd))), false);
  });
}

Result cuMemRelease(uint64_t handle) {
  ::close(physical_of(handle).fd);
  delete &physical_of(handle);
  return kSuccess;
}

// An allocation is mapped whole, and cannot be touched until access is set.
Result cuMemMap(Address address, size_t size, size_t offset, uint64_t handle, uint64_t) {
  return entry([&] {
    auto [fd, exportable] = physical_of(handle);
    struct stat file;
    require(offset == 0 && ::fstat(fd, &file) == 0 && static_cast<size_t>(file.st_size) == size, kNotSupported);
    ::mmap(reserved_contents(address, size), size, PROT_NONE, MAP_SHARED | MAP_FIXED, fd, 0);
    std::lock_guard lock(mutex);
    mapped[address] = {size, {duplicate(fd), exportable}};
  });
}

Result cuMemUnmap(Address address, size_t size) {
  return entry([&] {
    require(mapping_at(address) == std::pair<Address, uint64_t>(address, size), kInvalidValue);
    reserve(reserved_contents(address, size), size);
    std::lock_guard lock(mutex);
    ::close(mapped.extract(address).mapped().physical.fd);
  });
}

Result cuMemSetAccess(Address address, size_t size, const Access* access, size_t) {
  return entry([&] {
    require(access->location_type == kLocationDevice && access->flags == kAccessReadWrite, kInvalidValue);
    ::mprotect(reserved_contents(address, size), size, PROT_READ | PROT_WRITE);
  });
}

// Only the Python client and its tests call the following, so native/cuda/api.h does not declare them.
#pragma GCC visibility push(default)
extern "C" {

Result cuMemCreate(uint64_t* handle, size_t size, const void* given, uint64_t) {
  return entry([&] {
    require(size > 0 && size % kGranularity == 0, kInvalidValue);
    int fd = ::memfd_create("stand-in-gpu", MFD_CLOEXEC);
    require(fd >= 0 && ::ftruncate(fd, static_cast<off_t>(size)) == 0, kOutOfMemory);
    *handle = handle_of(fd, static_cast<const Properties*>(given)->handle_types & kHandleFileDescriptor);
  });
}

Result cuMemRetainAllocationHandle(uint64_t* handle, void* address) {
  return entry([&] {
    Address start = mapping_at(reinterpret_cast<Address>(address)).first;
    std::lock_guard lock(mutex);
    auto [fd, exportable] = mapped.at(start).physical;
    *handle = handle_of(duplicate(fd), exportable);
  });
}

Result cuMemExportToShareableHandle(void* fd, uint64_t handle, int type, uint64_t) {
  return entry([&] {
    require(type == kHandleFileDescriptor && physical_of(handle).exportable, kInvalidValue);
    *static_cast<int*>(fd) = duplicate(physical_of(handle).fd);
  });
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace farbuf::cuda
