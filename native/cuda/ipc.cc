#include "cuda/ipc.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "cuda/segments.h"

namespace farbuf::cuda {
namespace {

constexpr uint64_t kHandleVersion = 1;
// Version 2 has the same layout, with a SegmentsTicket in place of the IPC handle.
constexpr uint64_t kSegmentsHandleVersion = 2;

// The contents of a farbuf_handle for CUDA memory.
struct Exported {
  uint64_t version;
  IpcHandle allocation;
  uint64_t offset;
  // CUDA cannot open an IPC handle in the process that made it. That process uses the next three fields instead.
  Secret process;
  Uuid device;
  Address address;
};
static_assert(sizeof(Exported) <= sizeof farbuf_handle::bytes);

struct Import {
  Device* device;
  IpcHandle handle;
  Address base;
  uint64_t size;
  uint64_t users;

  bool holds(const Device& by, Address address) const { return device == &by && address - base < size; }
};

struct Imports {
  std::mutex mutex;
  std::vector<Import> open;
};

Imports& imports() {
  static auto* all = new Imports;
  return *all;
}

// A random token identifies the process, because process ids repeat across containers.
const Secret& this_process() {
  static const Secret token = make_secret();
  return token;
}

Exported exported_in(const farbuf_handle& handle) {
  Exported exported;
  std::memcpy(&exported, handle.bytes, sizeof exported);
  if (handle.length != sizeof exported ||
      (exported.version != kHandleVersion && exported.version != kSegmentsHandleVersion)) {
    throw Error(Code::Invalid, "the CUDA memory handle is of a version that this farbuf does not know");
  }
  return exported;
}

Import open_import(Device& device, const IpcHandle& handle) {
  Import import{&device, handle};
  check(api().ipc_open(&import.base, handle, kIpcLazyPeerAccess), "open a CUDA IPC handle on " + device.info().kind);
  Address start = 0;
  size_t size = 0;
  Result measured = api().address_range(&start, &size, import.base);
  if (measured != kSuccess) api().ipc_close(import.base);
  check(measured, "measure the memory behind a CUDA IPC handle");
  import.size = start + size - import.base;
  return import;
}

void close_if_unused(std::vector<Import>::iterator import) {
  if (import->users > 0) return;
  Address base = import->base;
  imports().open.erase(import);
  check(api().ipc_close(base), "close a CUDA IPC handle");
}

std::optional<Import> find_import(const Device& device, Address address) {
  std::lock_guard lock(imports().mutex);
  auto found = std::ranges::find_if(imports().open, [&](auto& import) { return import.holds(device, address); });
  return found == imports().open.end() ? std::nullopt : std::optional(*found);
}

}  // namespace

Address map_ipc(Device& device, const IpcHandle& handle, uint64_t offset, uint64_t size) {
  Device::Current current(device);
  std::lock_guard lock(imports().mutex);
  auto& open = imports().open;
  auto import = std::ranges::find_if(open, [&](auto& each) { return each.device == &device && each.handle == handle; });
  if (import == open.end()) import = open.insert(open.end(), open_import(device, handle));
  if (uint64_t whole = import->size; offset >= whole || size > whole - offset) {
    close_if_unused(import);
    throw Error(Code::OutOfRange, std::to_string(size) + " bytes at offset " + std::to_string(offset) +
                                      " do not fit in a CUDA allocation of " + std::to_string(whole));
  }
  import->users++;
  return import->base + offset;
}

void unmap_ipc(Device& device, Address address) {
  if (unmap_segments(device, address)) return;
  Device::Current current(device);
  std::lock_guard lock(imports().mutex);
  auto import = std::ranges::find_if(imports().open, [&](auto& each) { return each.holds(device, address); });
  if (import == imports().open.end()) return;
  import->users--;
  close_if_unused(import);
}

std::pair<IpcHandle, uint64_t> ipc_handle_of(Device& device, Address address) {
  // CUDA cannot export imported memory, so return the IPC handle with which it was imported.
  if (auto import = find_import(device, address)) return {import->handle, address - import->base};
  Device::Current current(device);
  IpcHandle handle{};
  Address base = 0;
  size_t size = 0;
  check(api().address_range(&base, &size, address), "find the allocation to export");
  check(api().ipc_export(&handle, base), "make a CUDA IPC handle");
  return {handle, address - base};
}

farbuf_handle export_handle(Device& device, Address address) {
  Exported exported{kHandleVersion, {}, 0, this_process(), device.info().uuid, address};
  if (auto mapped = find_segments(address)) {
    SegmentsTicket ticket = lend_segments(*mapped);
    std::memcpy(exported.allocation.bytes, &ticket, sizeof ticket);
    exported.version = kSegmentsHandleVersion;
    exported.offset = address - mapped->base;
  } else {
    std::tie(exported.allocation, exported.offset) = ipc_handle_of(device, address);
  }
  farbuf_handle handle{sizeof exported};
  std::memcpy(handle.bytes, &exported, sizeof exported);
  return handle;
}

bool holds(const Device& device, const farbuf_handle& handle) {
  return exported_in(handle).device == device.info().uuid;
}

Address open_handle(Device& device, const farbuf_handle& handle, uint64_t size) {
  Exported exported = exported_in(handle);
  if (exported.process != this_process()) {
    if (exported.version == kHandleVersion) return map_ipc(device, exported.allocation, exported.offset, size);
    SegmentsTicket ticket;
    std::memcpy(&ticket, exported.allocation.bytes, sizeof ticket);
    return map_segments(device, borrow_segments(ticket), exported.offset, size);
  }
  for (Device* owner : Device::all()) {
    if (owner->info().uuid == exported.device && device.reaches(*owner)) return exported.address;
  }
  throw Error(Code::NoPath, device.info().kind + " has no peer access to the GPU that holds the memory");
}

void close_handle(Device& device, const farbuf_handle& handle, Address address) {
  if (exported_in(handle).process != this_process()) unmap_ipc(device, address);
}

}  // namespace farbuf::cuda
