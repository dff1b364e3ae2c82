// The DOCA device functions that farbuf calls, for kernels that the stand-in libcuda runs on the CPU. They write the
// same bytes to the rings as DOCA's. A call that would block in DOCA faults here instead.
#pragma once

#include <endian.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstring>

#include "../../cuda/cpu_threads.h"

#define DOCA_GPUNETIO_DEVICE_CODE_VERSION 0x020002

enum {
  DOCA_GPUNETIO_VERBS_GPU_CODE_OPT_SKIP_AVAILABILITY_CHECK = 2,
  DOCA_GPUNETIO_IB_MLX5_OPCODE_RDMA_WRITE = 0x08,
  DOCA_GPUNETIO_IB_MLX5_WQE_CTRL_CQ_UPDATE = 0x08,
};

struct doca_gpu_dev_verbs_wqe {
  uint32_t words[16];
};

struct doca_gpu_dev_verbs_cq {
  uint8_t* cqe_daddr;
  uint32_t cq_num, cqe_num;
  uint64_t record, cqe_ci;
  uint8_t rest[32];
};

struct doca_gpu_dev_verbs_qp {
  uint64_t sq_rsvd_index, sq_ready_index, producer;
  uint32_t number;
  uint8_t shifted_numbers[32];
  uint16_t sq_wqe_num, mask;
  uint64_t ring, record, doorbell;
  uint8_t before_completions[72];
  doca_gpu_dev_verbs_cq cq_sq;
  uint8_t after_completions[64];
  uint32_t handler, memory_type;
};
static_assert(sizeof(doca_gpu_dev_verbs_qp) == 296 && offsetof(doca_gpu_dev_verbs_qp, cq_sq) == 160);

inline void doca_require(bool kept) { farbuf::cuda::require(kept, farbuf::cuda::kIllegalAddress); }

// Reading this clock also yields to the block's other threads, since every spin-wait in farbuf's kernels reads it.
inline uint64_t doca_gpu_dev_verbs_query_globaltimer() {
  farbuf::cuda::let_others_run();
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline doca_gpu_dev_verbs_cq* doca_gpu_dev_verbs_qp_get_cq_sq(doca_gpu_dev_verbs_qp* pair) { return &pair->cq_sq; }

inline int doca_gpu_dev_verbs_poll_one_cq_at(doca_gpu_dev_verbs_cq* queue, uint64_t index) {
  if (index < queue->cqe_ci) return 0;
  if (index >= queue->cqe_ci + queue->cqe_num) return EBUSY;
  uint8_t last = *at<volatile uint8_t>(reinterpret_cast<uint64_t>(queue->cqe_daddr) + index % queue->cqe_num * 64 + 63);
  if ((last & 1) != (index / queue->cqe_num & 1)) return EBUSY;
  if (last >> 4 == 13) return -EIO;
  queue->cqe_ci = index + 1;
  return 0;
}

inline uint64_t doca_gpu_dev_verbs_reserve_wq_slots(doca_gpu_dev_verbs_qp* pair, uint32_t count, int options) {
  doca_require(options == DOCA_GPUNETIO_VERBS_GPU_CODE_OPT_SKIP_AVAILABILITY_CHECK);
  return (pair->sq_rsvd_index += count) - count;
}

inline doca_gpu_dev_verbs_wqe* doca_gpu_dev_verbs_get_wqe_ptr(doca_gpu_dev_verbs_qp* pair, uint16_t index) {
  return at<doca_gpu_dev_verbs_wqe>(pair->ring + (index & pair->mask) * sizeof(doca_gpu_dev_verbs_wqe));
}

inline void doca_gpu_dev_verbs_wqe_prepare_write(doca_gpu_dev_verbs_qp* pair, doca_gpu_dev_verbs_wqe* slot,
                                                 uint16_t index, uint32_t opcode, int flags, uint32_t, uint64_t to,
                                                 uint32_t remote_key, uint64_t from, uint32_t local_key,
                                                 uint32_t bytes) {
  *slot = {{htobe32(index << 8 | opcode), htobe32(pair->number << 8 | 3), htobe32(flags), 0, htobe32(to >> 32),
            htobe32(to), remote_key, 0, htobe32(bytes), local_key, htobe32(from >> 32), htobe32(from)}};
}

inline void doca_gpu_dev_verbs_wqe_prepare_read(doca_gpu_dev_verbs_qp* pair, doca_gpu_dev_verbs_wqe* slot,
                                                uint16_t index, int flags, uint64_t from, uint32_t remote_key,
                                                uint64_t to, uint32_t local_key, uint32_t bytes) {
  doca_gpu_dev_verbs_wqe_prepare_write(pair, slot, index, 0x10, flags, 0, from, remote_key, to, local_key, bytes);
}

inline void doca_gpu_dev_verbs_prepare_inl_rdma_write_wqe_header(doca_gpu_dev_verbs_qp* pair,
                                                                 doca_gpu_dev_verbs_wqe* slot, uint16_t index,
                                                                 int flags, uint64_t to, uint32_t remote_key,
                                                                 uint32_t bytes) {
  doca_gpu_dev_verbs_wqe_prepare_write(pair, slot, index, 0x08, flags, 0, to, remote_key, 0, 0, bytes | 0x80000000);
}

inline void doca_gpu_dev_verbs_prepare_inl_rdma_write_wqe_data(doca_gpu_dev_verbs_qp*, doca_gpu_dev_verbs_wqe* slot,
                                                               uint64_t value) {
  std::memcpy(&slot->words[9], &value, sizeof value);
}

inline void doca_gpu_dev_verbs_mark_wqes_ready(doca_gpu_dev_verbs_qp* pair, uint64_t first, uint64_t last) {
  doca_require(pair->sq_ready_index == first && last < pair->cq_sq.cqe_ci + pair->sq_wqe_num);
  pair->sq_ready_index = last + 1;
}

inline void doca_gpu_dev_verbs_submit(doca_gpu_dev_verbs_qp* pair, uint64_t end) {
  constexpr uint32_t kByProxy = 1;
  uint64_t rung = uint64_t{htobe32(pair->number << 8)} << 32 | htobe32(static_cast<uint32_t>(end) << 8);
  std::atomic_ref(*at<uint64_t>(pair->doorbell)).store(pair->handler == kByProxy ? end : rung);
}
