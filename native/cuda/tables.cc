#include "cuda/tables.h"

#include "base/report.h"
#include "cuda/ipc.h"

namespace farbuf::cuda {
namespace {

char pinned_host_identity;

Device& device_of(void* self) { return *static_cast<Device*>(self); }

template <typename Work>
int on_worker(void* self, farbuf_error* error, Work&& work) {
  return report(error, [&] { device_of(self).run(work); });
}

int read(void* self, farbuf_span from, void* host, farbuf_error* error) {
  return on_worker(self, error, [&](Worker& worker) { worker.read(from, static_cast<uint8_t*>(host)); });
}

int write(void* self, farbuf_span to, const void* host, farbuf_error* error) {
  return on_worker(self, error, [&](Worker& worker) { worker.write(to, static_cast<const uint8_t*>(host)); });
}

int copy(void* self, farbuf_span from, farbuf_span to, farbuf_error* error) {
  return on_worker(self, error, [&](Worker& worker) { worker.copy(from, to); });
}

int checksum(void* self, farbuf_span span, uint32_t* sums, farbuf_error* error) {
  return on_worker(self, error, [&](Worker& worker) { worker.checksum(span, sums); });
}

int encode(void* self, farbuf_span from, void* host, size_t room, size_t* size, farbuf_error* error) {
  return on_worker(self, error,
                   [&](Worker& worker) { *size = worker.encode(from, static_cast<uint8_t*>(host), room); });
}

int decode(void* self, farbuf_span to, const void* host, size_t size, farbuf_error* error) {
  return on_worker(self, error, [&](Worker& worker) { worker.decode(to, {static_cast<const uint8_t*>(host), size}); });
}

int reaches(void* self, const farbuf_memory* other) {
  if (other->self == &pinned_host_identity) return device_of(self).info().uses_host_pointers;
  bool reached = false;
  if (other->reaches == reaches) attempt([&] { reached = device_of(self).reaches(device_of(other->self)); });
  return reached;
}

int pin(void* self, void* host, size_t size, farbuf_error* error) {
  return report(error, [&] { device_of(self).pin(host, size); });
}

void unpin(void* self, void* host) {
  attempt([&] { device_of(self).unpin(host); });
}

int export_region(void* self, uint64_t address, uint64_t, farbuf_handle* handle, farbuf_error* error) {
  return report(error, [&] { *handle = export_handle(device_of(self), address); });
}

int open_region(void* self, const farbuf_handle* handle, uint64_t size, uint64_t* address, farbuf_error* error) {
  return report(error, [&] { *address = open_handle(device_of(self), *handle, size); });
}

void close_region(void* self, const farbuf_handle* handle, uint64_t address) {
  attempt([&] { close_handle(device_of(self), *handle, address); });
}

int holds_region(void* self, const farbuf_handle* handle) {
  bool held = false;
  attempt([&] { held = holds(device_of(self), *handle); });
  return held;
}

}  // namespace

const farbuf_memory& device_table(size_t ordinal) {
  static const auto* tables = [] {
    auto* made = new std::vector<farbuf_memory>;
    for (Device* device : Device::all()) {
      made->push_back({.abi_version = FARBUF_ABI_VERSION,
                       .struct_size = sizeof(farbuf_memory),
                       .self = device,
                       .read = read,
                       .write = write,
                       .reaches = reaches,
                       .copy = copy,
                       .checksum = checksum,
                       .pin = pin,
                       .unpin = unpin,
                       .export_handle = export_region,
                       .open_handle = open_region,
                       .close_handle = close_region,
                       .holds = holds_region,
                       // The codec's kernels write to the host staging buffer, by its host address.
                       .encode = device->info().uses_host_pointers ? encode : nullptr,
                       .decode = device->info().uses_host_pointers ? decode : nullptr});
    }
    return made;
  }();
  return (*tables)[ordinal];
}

const farbuf_memory& pinned_host_table() {
  static constexpr farbuf_memory kTable{.abi_version = FARBUF_ABI_VERSION,
                                        .struct_size = sizeof(farbuf_memory),
                                        .flags = FARBUF_MEMORY_CPU,
                                        .self = &pinned_host_identity};
  return kTable;
}

}  // namespace farbuf::cuda
