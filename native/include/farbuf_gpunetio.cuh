// Lets a CUDA kernel write to a peer's memory by itself. See docs/gpunetio.md. Any thread may call these functions at
// any time. Each returns false once the channel has failed, and none waits forever.
#pragma once

// DOCA's headers, as NCCL ships them, expect these two macros to be defined.
#ifndef NVCC_PRAGMA_UNROLL
#define NVCC_PRAGMA_UNROLL(n)
#define NVCC_PRAGMA_UNROLL_DISABLED
#endif
#include <doca_gpunetio_device.h>

#include "farbuf_channel.h"

namespace farbuf::gpunetio {

#ifdef __CUDACC__
// Converts an address to a pointer. Tests replace this function, so that they can run this file's code on a CPU.
template <typename T>
__device__ __forceinline__ T* at(uint64_t address) {
  return reinterpret_cast<T*>(address);
}
#endif

constexpr auto kEveryRequestCompletes = DOCA_GPUNETIO_IB_MLX5_WQE_CTRL_CQ_UPDATE;
constexpr uint64_t kLargestWrite = 1u << 30;

__device__ inline doca_gpu_dev_verbs_qp* pair_of(const Queue& queue) { return at<doca_gpu_dev_verbs_qp>(queue.pair); }
__device__ inline volatile Mailbox* mailbox_of(const Queue& queue) { return at<Mailbox>(queue.mailbox); }
__device__ inline bool failed(const Queue& queue) { return *at<volatile uint32_t>(queue.failure) != kNone; }

__device__ inline bool fail(const Queue& queue, uint32_t failure) {
  if (atomicCAS(at<uint32_t>(queue.failure), kNone, failure) == kNone) mailbox_of(queue)->failure = failure;
  return false;
}

__device__ inline uint64_t completed(const Queue& queue) {
  return *at<volatile uint64_t>(queue.pair + offsetof(doca_gpu_dev_verbs_qp, cq_sq.cqe_ci));
}

// Polls completions in order, so as to report the first error. Later requests fail only as a result of that error.
__device__ inline bool reap(const Queue& queue) {
  constexpr uint32_t kEntryBytes = 64, kSyndromeByte = 55;
  doca_gpu_dev_verbs_cq* completions = doca_gpu_dev_verbs_qp_get_cq_sq(pair_of(queue));
  uint64_t next = completed(queue);
  int status;
  while ((status = doca_gpu_dev_verbs_poll_one_cq_at(completions, next)) == 0) next++;
  if (status == EBUSY) return true;
  __threadfence_system();
  uint64_t entry = reinterpret_cast<uint64_t>(completions->cqe_daddr) + next % completions->cqe_num * kEntryBytes;
  return fail(queue, kNicError | *at<volatile uint8_t>(entry + kSyndromeByte) << 8);
}

// Spins with a timeout. Every wait uses this, because DOCA's own waits never time out.
template <typename Condition>
__device__ inline bool spin_until(const Queue& queue, Condition reached) {
  constexpr uint64_t kLookEveryNs = 1000 * 1000;
  if (reached()) return true;
  uint64_t looked = doca_gpu_dev_verbs_query_globaltimer(), renewed = looked, seen = completed(queue);
  while (!reached()) {
    if (failed(queue)) return false;
    uint64_t now = doca_gpu_dev_verbs_query_globaltimer();
    if (now - looked < kLookEveryNs) continue;
    looked = now;
    if (mailbox_of(queue)->stop) return fail(queue, kStopped);
    if (!reap(queue)) return false;
    if (completed(queue) != seen) {
      mailbox_of(queue)->completed = seen = completed(queue);
      renewed = now;
    } else if (now - renewed > queue.patience_ms * uint64_t{1000 * 1000}) {
      return reached() || fail(queue, kSilence);
    }
  }
  return true;
}

__device__ inline bool wait_for_request(const Queue& queue, uint64_t index) {
  doca_gpu_dev_verbs_cq* completions = doca_gpu_dev_verbs_qp_get_cq_sq(pair_of(queue));
  return spin_until(queue, [&] { return doca_gpu_dev_verbs_poll_one_cq_at(completions, index) == 0; });
}

// Reserves `count` slots, at most the ring's size, and waits until the NIC has finished with their old contents.
__device__ inline bool reserve(const Queue& queue, uint32_t count, uint64_t* first) {
  if (queue.version != kChannelVersion) return fail(queue, kOtherVersion);
  if (failed(queue)) return false;
  doca_gpu_dev_verbs_qp* pair = pair_of(queue);
  *first = doca_gpu_dev_verbs_reserve_wq_slots(pair, count, DOCA_GPUNETIO_VERBS_GPU_CODE_OPT_SKIP_AVAILABILITY_CHECK);
  uint64_t end = *first + count;
  return end <= pair->sq_wqe_num || wait_for_request(queue, end - 1 - pair->sq_wqe_num);
}

// Waits until all earlier slots are published, then rings the NIC's doorbell for `count` slots starting at `first`.
__device__ inline bool publish(const Queue& queue, uint64_t first, uint32_t count) {
  auto* ready = at<volatile uint64_t>(queue.pair + offsetof(doca_gpu_dev_verbs_qp, sq_ready_index));
  if (!spin_until(queue, [&] { return *ready == first; })) return false;
  doca_gpu_dev_verbs_mark_wqes_ready(pair_of(queue), first, first + count - 1);
  doca_gpu_dev_verbs_submit(pair_of(queue), first + count);
  return true;
}

__device__ inline void fill_write(const Queue& queue, uint64_t index, uint64_t to, uint32_t remote_key, uint64_t from,
                                  uint32_t local_key, uint32_t bytes) {
  doca_gpu_dev_verbs_qp* pair = pair_of(queue);
  doca_gpu_dev_verbs_wqe_prepare_write(pair, doca_gpu_dev_verbs_get_wqe_ptr(pair, index), index,
                                       DOCA_GPUNETIO_IB_MLX5_OPCODE_RDMA_WRITE, kEveryRequestCompletes, 0, to,
                                       remote_key, from, local_key, bytes);
}

__device__ inline bool holds(const Window& window, uint64_t offset, uint64_t bytes) {
  return offset <= window.size && bytes <= window.size - offset;
}

// Starts writing `bytes` bytes from offset `from` of the local view to offset `to` of the remote view. If other threads
// wrote the source, first use a barrier such as __syncthreads(). Do not change the source until `flush` returns or the
// kernel ends.
__device__ inline bool put(const Channel& channel, uint64_t to, uint64_t from, uint64_t bytes) {
  const Queue& queue = channel.queue;
  if (!holds(channel.local, from, bytes) || !holds(channel.remote, to, bytes)) return fail(queue, kOutOfRange);
  __threadfence_system();
  for (uint64_t done = 0, index; done < bytes; done += kLargestWrite) {
    if (!reserve(queue, 1, &index)) return false;
    fill_write(queue, index, channel.remote.address + to + done, channel.remote.key,
               channel.local.address + from + done, channel.local.key,
               static_cast<uint32_t>(bytes - done < kLargestWrite ? bytes - done : kLargestWrite));
    if (!publish(queue, index, 1)) return false;
  }
  return !failed(queue);
}

// Stores `value` at offset `to` of the remote view. It arrives after the bytes of every `put` that has returned.
__device__ inline bool signal(const Channel& channel, uint64_t to, uint64_t value) {
  const Queue& queue = channel.queue;
  if (!holds(channel.remote, to, sizeof value)) return fail(queue, kOutOfRange);
  uint64_t index;
  if (!reserve(queue, 1, &index)) return false;
  doca_gpu_dev_verbs_qp* pair = pair_of(queue);
  doca_gpu_dev_verbs_wqe* request = doca_gpu_dev_verbs_get_wqe_ptr(pair, index);
  doca_gpu_dev_verbs_prepare_inl_rdma_write_wqe_header(pair, request, index, kEveryRequestCompletes,
                                                       channel.remote.address + to, channel.remote.key, sizeof value);
  doca_gpu_dev_verbs_prepare_inl_rdma_write_wqe_data(pair, request, value);
  return publish(queue, index, 1);
}

// Waits until the NIC has finished with the source of every `put` that has returned.
__device__ inline bool flush(const Channel& channel) {
  const Queue& queue = channel.queue;
  uint64_t ready = *at<volatile uint64_t>(queue.pair + offsetof(doca_gpu_dev_verbs_qp, sq_ready_index));
  return (ready == 0 || wait_for_request(queue, ready - 1)) && !failed(queue);
}

// Waits until a peer's `signal` makes `*word` at least `value`. `word` must be aligned, and in this GPU's memory.
__device__ inline bool wait_for_signal(const Channel& channel, const volatile uint64_t* word, uint64_t value) {
  bool came = spin_until(channel.queue, [&] { return *word >= value; });
  __threadfence_system();
  return came;
}

}  // namespace farbuf::gpunetio
