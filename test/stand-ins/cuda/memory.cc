// Device memory is a memfd. Its device address is a PROT_NONE mapping, so that a CPU access to it crashes.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "stand_in.h"

namespace farbuf::cuda {
namespace {

using Sort = Range::Sort;

constexpr int kFreshByte = 0xa5, kFreedByte = 0xdd;

struct Exported {
  pid_t process;
  int fd;
  int device;
  ino_t inode;
};

std::recursive_mutex mutex;
auto& ranges = *new std::map<Address, std::shared_ptr<Range>>;
uint64_t allocated[kMostDevices];

Address map_device_memory(Sort sort, int device, int fd, uint64_t size) {
  void* reserved = ::mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  void* contents = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  require(reserved != MAP_FAILED && contents != MAP_FAILED, kOutOfMemory);
  auto address = reinterpret_cast<Address>(reserved);
  std::lock_guard lock(mutex);
  ranges[address].reset(new Range{sort, device, address, size, static_cast<uint8_t*>(contents), fd});
  return address;
}

// Queued work repeats this lookup when it runs. If the memory was freed in the meantime, the work then faults.
uint8_t* contents_at(Address address, uint64_t bytes, Result otherwise) {
  auto range = find_range(address, bytes);
  require(range != nullptr, otherwise);
  return range->contents_at(address);
}

void require_host(const void* host) {
  auto range = find_range(reinterpret_cast<Address>(host), 1);
  require(!range || range->sort == Sort::Pinned, kInvalidValue);
}

Result queue_access(const char* name, Address address, size_t bytes, StreamHandle stream,
                    std::function<void(uint8_t*)> access) {
  return entry([&] {
    contents_at(address, bytes, kInvalidValue);
    trace(name);
    enqueue(stream, [=] { access(contents_at(address, bytes, kIllegalAddress)); });
  });
}

}  // namespace

Range::~Range() {
  if (sort == Sort::Pinned) return;
  ::munmap(reinterpret_cast<void*>(address), size);
  ::munmap(contents, size);
  ::close(fd);
}

uint64_t device_capacity() { return setting("FAKE_CUDA_MEMORY", uint64_t{2} << 30); }

std::shared_ptr<Range> find_range(Address address, uint64_t bytes) {
  std::lock_guard lock(mutex);
  auto after = ranges.upper_bound(address);
  if (after == ranges.begin() || !std::prev(after)->second->holds(address, bytes)) return nullptr;
  return std::prev(after)->second;
}

void add_range(std::shared_ptr<Range> range) {
  std::lock_guard lock(mutex);
  ranges[range->address] = range;
}

std::shared_ptr<Range> take_range(Address address, Sort sort, Result otherwise) {
  current_device();
  std::lock_guard lock(mutex);
  auto found = ranges.find(address);
  require(found != ranges.end() && found->second->sort == sort, otherwise);
  return ranges.extract(found).mapped();
}

Result cuMemAlloc_v2(Address* address, size_t size) {
  return entry([&] {
    int device = current_device();
    require(size > 0, kInvalidValue);
    std::unique_lock lock(mutex);
    require(size <= device_capacity() - allocated[device], kOutOfMemory);
    int fd = ::memfd_create("stand-in-gpu", MFD_CLOEXEC);
    require(fd >= 0 && ::ftruncate(fd, static_cast<off_t>(size)) == 0, kOutOfMemory);
    *address = map_device_memory(Sort::Allocated, device, fd, size);
    allocated[device] += size;
    lock.unlock();
    std::memset(contents_at(*address, size, kInvalidValue), kFreshByte, size);
  });
}

// Overwrites the memory, so that a process that still maps it reads garbage.
Result cuMemFree_v2(Address address) {
  return entry([&] {
    if (auto found = find_range(address, 1); found && found->sort == Sort::External) {
      take_range(address, Sort::External, kInvalidValue);
      return;
    }
    auto range = take_range(address, Sort::Allocated, kInvalidValue);
    std::memset(range->contents, kFreedByte, range->size);
    std::lock_guard lock(mutex);
    allocated[range->device] -= range->size;
  });
}

// Imported external memory. The stand-in accepts a regular file of the allocation's size as the opaque descriptor.
struct OpaqueExternal {
  int fd;
  uint64_t size;
};

Result cuImportExternalMemory(ExternalHandle* memory, const ExternalSource* source) {
  return entry([&] {
    current_device();
    struct stat file;
    require(source->type == kExternalOpaqueFd && ::fstat(source->fd, &file) == 0, kInvalidValue);
    require(S_ISREG(file.st_mode) && static_cast<uint64_t>(file.st_size) == source->size, kInvalidValue);
    *memory = new OpaqueExternal{source->fd, source->size};
  });
}

Result cuExternalMemoryGetMappedBuffer(Address* address, ExternalHandle memory, const ExternalRange* range) {
  return entry([&] {
    require(range->offset == 0 && range->size <= memory->size && range->flags == 0, kInvalidValue);
    *address =
        map_device_memory(Sort::External, current_device(), ::fcntl(memory->fd, F_DUPFD_CLOEXEC, 0), range->size);
  });
}

Result cuDestroyExternalMemory(ExternalHandle memory) {
  ::close(memory->fd);
  delete memory;
  return kSuccess;
}

Result cuMemGetAddressRange_v2(Address* base, size_t* size, Address address) {
  return entry([&] {
    current_device();
    auto range = find_range(address, 1);
    require(range != nullptr, kNotFound);
    *base = range->address;
    *size = range->size;
    if (range->sort == Sort::Reserved) std::tie(*base, *size) = mapping_at(address);
  });
}

Result cuMemHostAlloc(void** host, size_t size, unsigned) {
  *host = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return *host == MAP_FAILED ? kOutOfMemory : cuMemHostRegister_v2(*host, size, kRegisterPortable);
}

Result cuMemHostRegister_v2(void* host, size_t size, unsigned flags) {
  return entry([&] {
    int device = current_device();
    auto address = reinterpret_cast<Address>(host);
    require(host && size, kInvalidValue);
    std::lock_guard lock(mutex);
    auto next = ranges.lower_bound(address);
    require(!find_range(address, 1) && (next == ranges.end() || next->first >= address + size),
            kHostMemoryAlreadyRegistered);
    if (flags & kRegisterPortable) device = -1;
    ranges[address].reset(new Range{Sort::Pinned, device, address, size, static_cast<uint8_t*>(host)});
  });
}

Result cuMemHostUnregister(void* host) {
  return entry([&] { take_range(reinterpret_cast<Address>(host), Sort::Pinned, kHostMemoryNotRegistered); });
}

Result cuMemcpyAsync(Address to, Address from, size_t bytes, StreamHandle stream) {
  if (!find_range(from, bytes)) return kInvalidValue;
  return queue_access("copy", to, bytes, stream,
                      [=](uint8_t* target) { std::memmove(target, contents_at(from, bytes, kIllegalAddress), bytes); });
}

Result cuMemcpyHtoDAsync_v2(Address to, const void* host, size_t bytes, StreamHandle stream) {
  if (Result refused = entry([&] { require_host(host); })) return refused;
  return queue_access("upload", to, bytes, stream, [=](uint8_t* target) { std::memcpy(target, host, bytes); });
}

Result cuMemcpyDtoHAsync_v2(void* host, Address from, size_t bytes, StreamHandle stream) {
  if (Result refused = entry([&] { require_host(host); })) return refused;
  return queue_access("download", from, bytes, stream, [=](uint8_t* source) { std::memcpy(host, source, bytes); });
}

Result cuMemsetD8Async(Address to, unsigned char value, size_t bytes, StreamHandle stream) {
  return queue_access("fill", to, bytes, stream, [=](uint8_t* target) { std::memset(target, value, bytes); });
}

// The handle names the whole allocation, whatever the address's offset in it.
Result cuIpcGetMemHandle(IpcHandle* handle, Address address) {
  return entry([&] {
    current_device();
    auto range = find_range(address, 1);
    struct stat file;
    require(range && range->sort == Sort::Allocated && ::fstat(range->fd, &file) == 0, kInvalidValue);
    Exported exported{};
    exported.process = ::getpid();
    exported.fd = range->fd;
    exported.device = range->device;
    exported.inode = file.st_ino;
    *handle = {};
    std::memcpy(handle->bytes, &exported, sizeof exported);
  });
}

Result cuIpcOpenMemHandle_v2(Address* address, IpcHandle handle, unsigned flags) {
  return entry([&] {
    int device = current_device();
    Exported exported;
    std::memcpy(&exported, handle.bytes, sizeof exported);
    require(flags == kIpcLazyPeerAccess, kInvalidValue);
    require(exported.process != ::getpid(), kInvalidContext);
    require(exported.device == device || peer_access_possible(), kPeerAccessUnsupported);
    std::string path = "/proc/" + std::to_string(exported.process) + "/fd/" + std::to_string(exported.fd);
    struct stat file;
    require(::stat(path.c_str(), &file) == 0 && file.st_ino == exported.inode, kInvalidHandle);
    *address = map_device_memory(Sort::Imported, device, ::open(path.c_str(), O_RDWR | O_CLOEXEC), file.st_size);
    trace("ipc-open");
  });
}

Result cuIpcCloseMemHandle(Address address) {
  return entry([&] {
    take_range(address, Sort::Imported, kInvalidValue);
    trace("ipc-close");
  });
}

}  // namespace farbuf::cuda
