// GPUDirect: lets other devices, such as NICs, read and write a GPU's memory.
#pragma once

#include "cuda/device.h"

namespace farbuf::cuda {

struct GpuDirect {
  bool rdma, rdma_with_vmm, dmabuf;
  // `orders_writes`: the GPU's kernels see incoming writes in order. `can_flush`: the host can flush those writes.
  bool orders_writes, can_flush;
};

struct Dmabuf {
  int fd;
  // Where the range starts in the dma-buf, which covers whole pages.
  uint64_t offset;
};

// Queries a GPU's GPUDirect support. It needs no CUDA context.
GpuDirect gpudirect_of(int ordinal);

Dmabuf export_dmabuf(Device& device, Address address, uint64_t length);
void flush_incoming_writes(Device& device);

}  // namespace farbuf::cuda
