// CUDA modules, kernel launches and events. Each device has a separate stream for its launches and events.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "cuda/device.h"

namespace farbuf::cuda {

// A module stays loaded until `unload`, since its kernels may still be running when the last reference is dropped.
class Module {
 public:
  // `image` is a cubin, a fatbin, or zero-terminated PTX.
  Module(Device& device, const void* image);

  FunctionHandle function(const std::string& name) const;
  // Returns the size of each parameter, or nothing if the driver cannot report them.
  std::optional<std::vector<size_t>> parameter_sizes(FunctionHandle function) const;
  void unload();

 private:
  Device& device_;
  ModuleHandle handle_ = nullptr;
};

struct LaunchShape {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
};

// `arguments` are packed as in a C struct.
void launch(Device& device, FunctionHandle function, const LaunchShape& shape, std::span<uint8_t> arguments);

// An event that completes when all work launched on the device so far has finished.
class Event {
 public:
  explicit Event(Device& device);
  Event(const Event&) = delete;
  ~Event() { destroy(); }

  // Blocks until the event completes, then destroys it. Call it once.
  void wait();

 private:
  void destroy();

  Device& device_;
  EventHandle handle_ = nullptr;
};

}  // namespace farbuf::cuda
