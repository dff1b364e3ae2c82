// After a change here or in a header that this includes, run `node scripts/ptx.mjs` and commit kernels.ptx.
// Tests also compile this file for the CPU: use no warp intrinsics, and reach memory only through `at`.
#include "farbuf_gpunetio.cuh"
#include "kernel_arguments.h"

namespace farbuf::gpunetio {

static_assert(kDeviceCodeVersion == DOCA_GPUNETIO_DEVICE_CODE_VERSION);

struct Write {
  uint64_t from, to;
  uint32_t bytes;
};

__device__ inline uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }

__device__ inline Segment segment_of(const PostArguments& job, uint64_t unit) {
  uint32_t low = 0, high = job.segment_count - 1;
  while (low < high) {
    uint32_t middle = (low + high) / 2;
    if (at<const Segment>(job.segments + middle * sizeof(Segment))->units_end <= unit) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return *at<const Segment>(job.segments + low * sizeof(Segment));
}

// Returns the address of the byte at `position`, and clips `length` to the end of its piece.
__device__ inline uint64_t locate(const Side& side, uint64_t position, uint64_t& length) {
  if (!side.indices) return side.address + position;
  uint64_t piece = (side.skip + position) / side.piece_size;
  uint64_t inside = side.skip + position - piece * side.piece_size;
  length = smaller(length, side.piece_size - inside);
  return side.address + *at<const uint32_t>(side.indices + piece * sizeof(uint32_t)) * side.stride + inside;
}

__device__ inline uint32_t cut_unit(const Segment& segment, uint64_t unit, Write (&writes)[kWritesPerUnit]) {
  uint64_t units = (segment.unit_skip + segment.length + segment.unit_size - 1) / segment.unit_size;
  uint64_t number = unit - (segment.units_end - units);
  uint64_t position = number ? number * segment.unit_size - segment.unit_skip : 0;
  uint64_t end = smaller((number + 1) * segment.unit_size - segment.unit_skip, segment.length);
  uint32_t count = 0;
  for (; count < kWritesPerUnit && position < end; count++) {
    uint64_t length = end - position;
    writes[count].from = locate(segment.local, position, length);
    writes[count].to = locate(segment.remote, position, length);
    writes[count].bytes = static_cast<uint32_t>(length);
    position += length;
  }
  return count;
}

__device__ inline bool may_go_on(const Queue& queue) {
  volatile Mailbox* mailbox = mailbox_of(queue);
  mailbox->completed = completed(queue);
  if (!mailbox->cancel) return true;
  mailbox->cancelled = 1;
  return false;
}

// An acknowledged write may still be crossing the peer's PCIe bus. A later read completes only after the write lands.
__device__ inline void read_back(const PostArguments& job) {
  uint64_t index;
  if (!reserve(job.queue, 1, &index)) return;
  doca_gpu_dev_verbs_qp* pair = pair_of(job.queue);
  doca_gpu_dev_verbs_wqe_prepare_read(pair, doca_gpu_dev_verbs_get_wqe_ptr(pair, index), index, kEveryRequestCompletes,
                                      job.probe.address, job.probe.key, job.sink.address, job.sink.key, 1);
  if (publish(job.queue, index, 1)) wait_for_request(job.queue, index);
}

// Runs as one block. In each round, every thread takes one unit (a range of the copy's bytes) and puts the RDMA writes
// for it in the send ring. Thread 0 then rings the doorbell.
extern "C" __global__ void __launch_bounds__(kMostPostingThreads) farbuf_post(PostArguments job) {
  __shared__ uint64_t first;
  __shared__ uint32_t total;
  __shared__ bool reserved;
  const bool leads = threadIdx.x == 0;
  if (leads) total = 0;
  __syncthreads();

  for (uint64_t base = 0; base < job.units; base += blockDim.x) {
    Segment segment;
    Write writes[kWritesPerUnit];
    uint32_t count = 0, place = 0;
    if (base + threadIdx.x < job.units) {
      segment = segment_of(job, base + threadIdx.x);
      count = cut_unit(segment, base + threadIdx.x, writes);
      place = atomicAdd(&total, count);
    }
    __syncthreads();

    uint32_t round = 0;
    if (leads) {
      round = total;
      total = 0;
      reserved = may_go_on(job.queue) && reserve(job.queue, round, &first);
    }
    __syncthreads();
    if (!reserved) break;

    for (uint32_t i = 0; i < count; i++) {
      fill_write(job.queue, first + place + i, writes[i].to, segment.remote.key, writes[i].from, segment.local.key,
                 writes[i].bytes);
    }
    __syncthreads();
    if (leads) publish(job.queue, first, round);
  }
  if (leads) read_back(job);
}

}  // namespace farbuf::gpunetio
