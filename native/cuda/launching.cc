#include "cuda/launching.h"

#include <utility>

namespace farbuf::cuda {
namespace {

// A kernel must opt in to more shared memory than this.
constexpr unsigned kDefaultSharedBytes = 48 << 10;

// The driver takes numeric options cast to pointers.
void* as_option(uintptr_t value) { return reinterpret_cast<void*>(value); }

}  // namespace

Module::Module(Device& device, const void* image) : device_(device) {
  Device::Current current(device);
  char log[4096] = "";
  int options[] = {kJitErrorLog, kJitErrorLogSize};
  void* values[] = {log, as_option(sizeof log - 1)};
  Result result = api().module_load(&handle_, image, std::size(options), options, values);
  if (result == kSuccess) return;
  std::string message = "cannot load the module on " + device.info().kind + ": " + describe(result);
  if (*log) message += std::string("\n") + log;
  throw Error(result == kOutOfMemory ? Code::OutOfMemory : Code::Invalid, message);
}

FunctionHandle Module::function(const std::string& name) const {
  Device::Current current(device_);
  FunctionHandle found = nullptr;
  Result result = api().module_function(&found, handle_, name.c_str());
  if (result == kNotFound) throw Error(Code::Invalid, "the module has no kernel named \"" + name + "\"");
  check(result, "load a kernel");
  return found;
}

std::optional<std::vector<size_t>> Module::parameter_sizes(FunctionHandle function) const {
  if (!api().function_parameter) return std::nullopt;
  Device::Current current(device_);
  std::vector<size_t> sizes;
  for (size_t offset, size;; sizes.push_back(size)) {
    Result result = api().function_parameter(function, sizes.size(), &offset, &size);
    if (result == kInvalidValue) return sizes;
    if (result != kSuccess) return std::nullopt;
  }
}

void Module::unload() {
  Device::Current current(device_);
  check(api().module_unload(handle_), "unload a module");
}

void launch(Device& device, FunctionHandle function, const LaunchShape& shape, std::span<uint8_t> arguments) {
  Device::Current current(device);
  if (shape.shared_bytes > kDefaultSharedBytes) {
    check(api().function_set(function, kFunctionMaxSharedBytes, static_cast<int>(shape.shared_bytes)),
          "give the kernel that much shared memory");
  }
  size_t size = arguments.size();
  void* extra[] = {as_option(kLaunchBuffer), arguments.data(), as_option(kLaunchBufferSize), &size, nullptr};
  const auto& [grid, block, shared_bytes] = shape;
  check(api().launch(function, grid[0], grid[1], grid[2], block[0], block[1], block[2], shared_bytes,
                     device.launch_stream(), nullptr, size ? extra : nullptr),
        "launch the kernel");
}

Event::Event(Device& device) : device_(device) {
  Device::Current current(device);
  StreamHandle stream = device.launch_stream();
  check(api().event_create(&handle_, kEventBlockingSync | kEventDisableTiming), "create an event");
  Result recorded = api().event_record(handle_, stream);
  if (recorded != kSuccess) destroy();
  check(recorded, "record an event");
}

void Event::wait() {
  Device::Current current(device_);
  Result result = api().event_synchronize(handle_);
  destroy();
  check(result, "finish the kernels before the event");
}

void Event::destroy() {
  if (!handle_) return;
  attempt([&] {
    Device::Current current(device_);
    api().event_destroy(std::exchange(handle_, nullptr));
  });
}

}  // namespace farbuf::cuda
