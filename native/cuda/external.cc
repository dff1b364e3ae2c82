#include "cuda/external.h"

namespace farbuf::cuda {

ExternalBuffer::ExternalBuffer(Device& device, Descriptor file, uint64_t size, bool dedicated) : device_(device) {
  Device::Current current(device);
  ExternalSource source{.type = kExternalOpaqueFd, .fd = file.get(), .size = size};
  if (dedicated) source.flags = kExternalDedicated;
  if (Result result = api().external_import(&memory_, &source)) {
    throw Error(Code::Invalid, "the descriptor is not " + std::to_string(size) + " bytes of exported memory on " +
                                   device.info().kind + ": " + describe(result));
  }
  file.release();  // the driver now owns the descriptor
  ExternalRange whole{.size = size};
  Result mapped = api().external_map(&address_, memory_, &whole);
  if (mapped != kSuccess) api().external_destroy(memory_);
  check(mapped, "map imported memory");
}

void ExternalBuffer::unmap() {
  Device::Current current(device_);
  check(api().free(address_), "unmap imported memory");
  check(api().external_destroy(memory_), "release imported memory");
}

}  // namespace farbuf::cuda
