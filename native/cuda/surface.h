#pragma once

#include "cuda/device.h"

namespace farbuf::cuda {

// A CUDA surface object and its array, whose layout is opaque. Kernels use the array. Everything else uses a row-major
// copy of the pixels, at `rows`. The surface and array exist until `destroy` is called.
class Surface {
 public:
  struct Shape {
    size_t width, height, element_bytes;
  };

  Surface(Device& device, const Shape& shape, Address rows);

  uint64_t object() const { return object_; }

  // Both methods are asynchronous. Their copies run on the same stream as kernel launches.
  void load_from_rows() { copy(linear(), image()); }
  void store_to_rows() { copy(image(), linear()); }

  void destroy();

 private:
  RowCopy::End linear() const { return {.type = kMemoryDevice, .address = rows_, .pitch = row_bytes_}; }
  RowCopy::End image() const { return {.type = kMemoryArray, .array = array_}; }
  void copy(const RowCopy::End& from, const RowCopy::End& to);

  Device& device_;
  const Address rows_;
  const size_t row_bytes_, height_;
  ArrayHandle array_ = nullptr;
  uint64_t object_ = 0;
};

}  // namespace farbuf::cuda
