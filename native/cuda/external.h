#pragma once

#include "base/descriptor.h"
#include "cuda/device.h"

namespace farbuf::cuda {

// Maps memory that a graphics API, such as Vulkan, exported as an opaque descriptor. It stays mapped until `unmap`.
class ExternalBuffer {
 public:
  ExternalBuffer(Device& device, Descriptor file, uint64_t size, bool dedicated);

  Address address() const { return address_; }
  void unmap();

 private:
  Device& device_;
  ExternalHandle memory_ = nullptr;
  Address address_ = 0;
};

}  // namespace farbuf::cuda
