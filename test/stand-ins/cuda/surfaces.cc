// Arrays and surface objects. An array stores its rows bottom up, to catch code that relies on its layout.
#include <cstring>
#include <mutex>
#include <vector>

#include "stand_in.h"

namespace farbuf::cuda {

// cuArrayDestroy empties this struct but never frees it, so that using a destroyed array is an error and not a crash.
struct OpaqueArray {
  int device;
  size_t row_bytes, height;
  bool takes_surfaces;
  std::vector<uint8_t> bytes;

  uint8_t* row(size_t y) {
    require(!bytes.empty(), kIllegalAddress);
    return &bytes[(height - 1 - y) * row_bytes];
  }
};

namespace {

constexpr size_t kLargestSide = 65536;

std::mutex mutex;
auto& surfaces = *new std::map<uint64_t, ArrayHandle>;
uint64_t last_surface = 0;

void require_usable(ArrayHandle array) {
  require(array && !array->bytes.empty() && array->device == current_device(), kInvalidHandle);
}

}  // namespace

uint8_t* surface_element(uint64_t surface, size_t bytes, size_t x_in_bytes, size_t y) {
  std::lock_guard lock(mutex);
  require(surfaces.contains(surface), kIllegalAddress);
  OpaqueArray& array = *surfaces[surface];
  require(x_in_bytes % bytes == 0, kMisalignedAddress);
  require(x_in_bytes + bytes <= array.row_bytes && y < array.height, kIllegalAddress);
  return array.row(y) + x_in_bytes;
}

Result cuArray3DCreate_v2(ArrayHandle* array, const ArrayShape* shape) {
  return entry([&] {
    require(shape->width - 1 < kLargestSide && shape->height - 1 < kLargestSide && !shape->depth, kInvalidValue);
    require(shape->format >= kFormatUnsigned8 && shape->format <= kFormatUnsigned32, kInvalidValue);
    require(shape->channels == 1 || shape->channels == 2 || shape->channels == 4, kInvalidValue);
    size_t row = (shape->channels << (shape->format - kFormatUnsigned8)) * shape->width;
    *array = new OpaqueArray{current_device(), row, shape->height, shape->flags == kArrayForSurfaces};
    (*array)->bytes.assign(row * shape->height, 0xa5);
  });
}

Result cuArrayDestroy(ArrayHandle array) {
  return entry([&] {
    require_usable(array);
    array->bytes = {};
  });
}

Result cuSurfObjectCreate(uint64_t* surface, const Resource* resource) {
  return entry([&] {
    require_usable(resource->array);
    require(resource->type == kResourceArray && resource->array->takes_surfaces && !resource->flags, kInvalidValue);
    std::lock_guard lock(mutex);
    surfaces[*surface = ++last_surface] = resource->array;
  });
}

Result cuSurfObjectDestroy(uint64_t surface) {
  return entry([&] {
    current_device();
    std::lock_guard lock(mutex);
    require(surfaces.erase(surface), kInvalidValue);
  });
}

// Supports only copies between a whole array and device memory.
Result cuMemcpy2DAsync_v2(const RowCopy* copy, StreamHandle stream) {
  return entry([&] {
    bool to_array = copy->to.type == kMemoryArray;
    auto [image, linear] = to_array ? std::pair{copy->to, copy->from} : std::pair{copy->from, copy->to};
    require(image.type == kMemoryArray && linear.type == kMemoryDevice, kInvalidValue);
    require_usable(image.array);
    require(copy->row_bytes == image.array->row_bytes && copy->height == image.array->height, kInvalidValue);
    enqueue(stream, [to_array, array = image.array, address = linear.address, pitch = linear.pitch] {
      auto range = find_range(address, pitch * (array->height - 1) + array->row_bytes);
      require(range != nullptr, kIllegalAddress);
      for (size_t y = 0; y < array->height; y++) {
        uint8_t* row = range->contents_at(address) + y * pitch;
        std::memcpy(to_array ? array->row(y) : row, to_array ? row : array->row(y), array->row_bytes);
      }
    });
  });
}

}  // namespace farbuf::cuda
