// Compiles the product's own kernels, and the examples', for the CPU.
#include <chrono>
#include <thread>
#include <tuple>

#include "cpu_threads.h"

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

#define __ffs __builtin_ffs

using cudaSurfaceObject_t = uint64_t;

template <typename T>
void surf2Dwrite(T value, cudaSurfaceObject_t surface, int x_in_bytes, int y) {
  std::memcpy(farbuf::cuda::surface_element(surface, sizeof value, x_in_bytes, y), &value, sizeof value);
}

#include "../../../examples/gpunetio/squares.cu"
#include "../../../examples/surface/paint.cu"
#include "../../plugins/linux-cuda-doca/gpunetio/crowd.cu"
#include "cuda/codec.cu"
#include "cuda/deltas.cu"
#include "cuda/kernels.cu"
#include "gpunetio/kernels.cu"
#include "gpunetio/ping_pong.cu"

namespace farbuf::cuda {
namespace {

// The kernel of plugins/linux-cuda-doca/test-kernel.ts.
void slow_fill(u32 value, u64 address, u64 bytes, u32 milliseconds) {
  std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
  for (u64 i = 0; i < bytes; i++) *at<uint8_t>(address + i) = static_cast<uint8_t>(value);
}

// Decodes a kernel argument. A pointer is translated from a device address to a CPU address.
template <typename T>
T argument(const std::vector<uint8_t>& bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  if constexpr (std::is_pointer_v<T>) value = at<std::remove_pointer_t<T>>(reinterpret_cast<Address>(value));
  return value;
}

template <typename... Parameters>
CpuKernel on_cpu(const char* name, void (*kernel)(Parameters...), bool together = false) {
  auto run = [kernel](const Arguments& arguments) {
    auto next = arguments.begin();
    std::apply(kernel, std::tuple<Parameters...>{argument<Parameters>(*next++)...});
  };
  return {name, {sizeof(Parameters)...}, run, together};
}

}  // namespace

std::span<const CpuKernel> cpu_kernels() {
  static const auto* kernels = new std::vector<CpuKernel>{
      on_cpu("farbuf_copy", farbuf_copy),
      on_cpu("farbuf_checksum", farbuf_checksum),
      on_cpu("farbuf_encode", farbuf_encode, true),
      on_cpu("farbuf_join", farbuf_join),
      on_cpu("farbuf_decode", farbuf_decode, true),
      on_cpu("farbuf_post", gpunetio::farbuf_post, true),
      on_cpu("slow_fill", slow_fill),
      on_cpu("paint", paint),
      on_cpu("delta_measure", deltas::delta_measure),
      on_cpu("delta_place", deltas::delta_place),
      on_cpu("delta_write", deltas::delta_write),
      on_cpu("delta_apply", deltas::delta_apply, true),
      on_cpu("squares", squares, true),
      on_cpu("ping_pong", ping_pong, true),
      on_cpu("crowd", crowd, true),
  };
  return *kernels;
}

}  // namespace farbuf::cuda
