// Usage: posting_rate kernels.ptx
// Measures how fast farbuf's kernel posts writes, compared with two simple uses of DOCA's device API. The NIC is
// simulated by a GPU block or a host thread, so the results are posting rates and say nothing of RDMA bandwidth.
#include <cuda_runtime.h>
#include <endian.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <farbuf_gpunetio.cuh>
#include <vector>

#include "gpunetio/kernel_arguments.h"

#define MUST(call)                                                  \
  if (cudaError_t error = (call)) {                                 \
    std::printf("FAIL %s: %s\n", #call, cudaGetErrorString(error)); \
    std::exit(1);                                                   \
  }
#define ANYWHERE __host__ __device__ inline

using namespace farbuf::gpunetio;
using Pair = doca_gpu_dev_verbs_qp;

constexpr uint32_t kDepth = 2048, kNumber = 0x1a2b3, kMessage = 256, kThreads = 256, kMostMessages = 1 << 19;
constexpr uint32_t kLocalKey = 0x00112233, kRemoteKey = 0x00445566;
constexpr uint64_t kRemoteBase = 0x700000000000, kSpan = uint64_t{kMostMessages} * kMessage + 64;
constexpr uint64_t kBudgetNs = 5'000'000'000;
constexpr double kGoal = 0.8;

struct Rig {
  Pair* pair;
  uint8_t *requests, *completions, *source, *target;
  uint64_t* doorbell;
  uint32_t *finished, *order;
  uint32_t messages;
};

// A decoded work request. The simulated NIC parses the ring's raw bytes, without relying on DOCA's structs.
struct Move {
  uint8_t *from, *to;
  uint32_t bytes;
  uint8_t syndrome;
};

ANYWHERE uint32_t big32(const uint8_t* at) { return uint32_t{at[0]} << 24 | at[1] << 16 | at[2] << 8 | at[3]; }
ANYWHERE uint64_t big64(const uint8_t* at) { return uint64_t{big32(at)} << 32 | big32(at + 4); }

ANYWHERE Move decode(const uint8_t* slot, uint64_t index, const Rig& rig) {
  uint64_t local = big64(slot + 40) - reinterpret_cast<uint64_t>(rig.source), remote = big64(slot + 16) - kRemoteBase;
  uint32_t bytes = big32(slot + 32);
  bool reads = slot[3] == 0x10;
  bool well_formed = (reads || slot[3] == 0x08) && (big32(slot) >> 8 & 0xffff) == (index & 0xffff) &&
                     big32(slot + 4) == (kNumber << 8 | 3) && (slot[11] & 0x0c) == 0x08 && bytes <= kMessage;
  if (!well_formed) return {nullptr, nullptr, 0, 0x02};
  if (big32(slot + 36) != kLocalKey || local > kSpan - bytes) return {nullptr, nullptr, 0, 0x04};
  if (big32(slot + 24) != kRemoteKey || remote > kSpan - bytes) return {nullptr, nullptr, 0, 0x13};
  uint8_t *here = rig.source + local, *there = rig.target + remote;
  return {reads ? there : here, reads ? here : there, bytes, 0};
}

// Builds a completion entry's last word: a counter, an opcode, and an ownership bit that flips on each lap of the ring.
ANYWHERE uint32_t last_word(uint64_t index, uint8_t syndrome) {
  return (index >> 8 & 0xff) | (index & 0xff) << 8 | uint32_t((syndrome ? 0xd0 : 0) | (index / kDepth & 1)) << 24;
}

ANYWHERE uint32_t pending(uint64_t doorbell, uint64_t done) {
  uint32_t count = (uint32_t((doorbell >> 8 & 0xff) << 8 | (doorbell >> 16 & 0xff)) - uint32_t(done)) & 0xffff;
  return count <= kDepth ? count : 0;
}

__global__ void __launch_bounds__(kThreads) nic_on_gpu(Rig rig) {
  __shared__ Move moves[kThreads];
  __shared__ uint32_t count, stop;
  const uint32_t thread = threadIdx.x;
  const uint64_t start = doca_gpu_dev_verbs_query_globaltimer();
  for (uint64_t done = 0;;) {
    if (thread == 0) {
      stop = *static_cast<volatile uint32_t*>(rig.finished);
      if (doca_gpu_dev_verbs_query_globaltimer() - start > kBudgetNs) __trap();
      count = min(pending(*static_cast<volatile uint64_t*>(rig.doorbell), done), kThreads);
      __threadfence();
    }
    __syncthreads();
    if (stop) return;
    const uint32_t taken = count, slot = (done + thread) % kDepth * 64;
    if (thread < taken) {
      uint4 raw[4];
      for (int i = 0; i < 4; i++) raw[i] = __ldcv(reinterpret_cast<const uint4*>(rig.requests + slot) + i);
      moves[thread] = decode(reinterpret_cast<const uint8_t*>(raw), done + thread, rig);
    }
    __syncthreads();
    for (uint32_t i = thread / 32; i < taken; i += kThreads / 32) {
      for (uint32_t at = thread % 32; at < moves[i].bytes; at += 32) moves[i].to[at] = __ldcg(moves[i].from + at);
    }
    __threadfence();
    __syncthreads();
    if (thread < taken)
      *reinterpret_cast<volatile uint32_t*>(rig.completions + slot + 60) =
          last_word(done + thread, moves[thread].syndrome);
    done += taken;
    __threadfence();
    __syncthreads();
  }
}

void nic_on_host(const Rig& rig, cudaStream_t poster, cudaStream_t dma, uint8_t* stage) {
  uint8_t *slots = stage, *entries = stage + kDepth * 64;
  for (uint64_t done = 0; cudaStreamQuery(poster) == cudaErrorNotReady;) {
    uint32_t first = done % kDepth;
    uint32_t count = std::min(pending(__atomic_load_n(rig.doorbell, __ATOMIC_ACQUIRE), done), kDepth - first);
    if (!count) continue;
    MUST(cudaMemcpyAsync(slots, rig.requests + first * 64, count * 64, cudaMemcpyDeviceToHost, dma));
    MUST(cudaStreamSynchronize(dma));
    for (uint32_t i = 0; i < count; i++) {
      Move move = decode(slots + i * 64, done + i, rig);
      MUST(cudaMemcpyAsync(move.to, move.from, move.bytes, cudaMemcpyDeviceToDevice, dma));
      uint32_t word = last_word(done + i, move.syndrome);
      std::memcpy(entries + i * 64 + 60, &word, sizeof word);
    }
    MUST(cudaMemcpyAsync(rig.completions + first * 64, entries, count * 64, cudaMemcpyHostToDevice, dma));
    MUST(cudaStreamSynchronize(dma));
    done += count;
  }
  cudaGetLastError();
}

// The baselines: DOCA's warp-wide `put`, or its low-level calls with one doorbell per block. Unlike farbuf's kernel,
// they read no index table and check no deadline.
__global__ void __launch_bounds__(kThreads) post_plainly(Rig rig, bool in_batches) {
  constexpr auto kShared = DOCA_GPUNETIO_VERBS_RESOURCE_SHARING_MODE_GPU;
  __shared__ uint64_t first;
  const uint32_t local_key = doca_gpu_dev_verbs_bswap32(kLocalKey), remote_key = doca_gpu_dev_verbs_bswap32(kRemoteKey);
  uint64_t ticket = 0;
  for (uint32_t message = blockIdx.x * kThreads + threadIdx.x; message < rig.messages;
       message += gridDim.x * kThreads) {
    uint64_t to = kRemoteBase + uint64_t{message} * kMessage;
    auto from = reinterpret_cast<uint64_t>(rig.source + uint64_t{message} * kMessage);
    if (!in_batches) {
      doca_gpu_dev_verbs_put<kShared, DOCA_GPUNETIO_VERBS_NIC_HANDLER_AUTO, DOCA_GPUNETIO_VERBS_EXEC_SCOPE_WARP>(
          rig.pair, {to, remote_key}, {from, local_key}, kMessage, &ticket);
      continue;
    }
    if (threadIdx.x == 0) first = doca_gpu_dev_verbs_reserve_wq_slots(rig.pair, kThreads);
    __syncthreads();
    ticket = first + threadIdx.x;
    fill_write({.pair = reinterpret_cast<uint64_t>(rig.pair)}, ticket, to, remote_key, from, local_key, kMessage);
    __syncthreads();
    if (threadIdx.x == 0) {
      doca_gpu_dev_verbs_mark_wqes_ready(rig.pair, ticket, ticket + kThreads - 1);
      doca_gpu_dev_verbs_submit(rig.pair, ticket + kThreads);
    }
  }
  doca_gpu_dev_verbs_poll_cq_at(doca_gpu_dev_verbs_qp_get_cq_sq(rig.pair), ticket);
}

template <typename T>
T* on_gpu(size_t count = 1) {
  T* memory;
  MUST(cudaMalloc(&memory, count * sizeof(T)));
  MUST(cudaMemset(memory, 0, count * sizeof(T)));
  return memory;
}

template <typename T>
T* pinned(size_t count = 1) {
  T* memory;
  MUST(cudaHostAlloc(&memory, count * sizeof(T), cudaHostAllocMapped));
  return static_cast<T*>(std::memset(memory, 0, count * sizeof(T)));
}

void reset(const Rig& rig) {
  Pair pair{};
  pair.sq_num = kNumber;
  pair.sq_num_shift8 = kNumber << 8;
  pair.sq_num_shift8_be = htobe32(kNumber << 8);
  pair.sq_num_shift8_be_3ds = htobe32(kNumber << 8 | 3);
  pair.sq_wqe_num = pair.cq_sq.cqe_num = kDepth;
  pair.sq_wqe_mask = pair.cq_sq.cqe_mask = kDepth - 1;
  pair.sq_wqe_daddr = rig.requests;
  pair.sq_dbrec = rig.finished + 1;
  pair.sq_db = rig.doorbell;
  pair.cq_sq.cqe_daddr = rig.completions;
  pair.nic_handler = DOCA_GPUNETIO_VERBS_NIC_HANDLER_GPU_SM_DB;
  const uint64_t zero = 0;
  MUST(cudaMemcpy(rig.pair, &pair, sizeof pair, cudaMemcpyDefault));
  MUST(cudaMemcpy(rig.doorbell, &zero, sizeof zero, cudaMemcpyDefault));
  MUST(cudaMemset(rig.completions, 0xf1, kDepth * 64));
  MUST(cudaMemset(rig.target, 0, kSpan));
  MUST(cudaMemset(rig.finished, 0, sizeof *rig.finished));
  MUST(cudaDeviceSynchronize());
}

// Builds the arguments for farbuf's kernel: pages in a scrambled order, through an index table on each side.
PostArguments farbuf_job(const Rig& rig) {
  static auto* segment = on_gpu<Segment>();
  static auto* mailbox = pinned<Mailbox>();
  static auto* failure = on_gpu<uint32_t>();
  auto address = [](const void* pointer) { return reinterpret_cast<uint64_t>(pointer); };
  std::vector<uint32_t> order(rig.messages);
  for (uint64_t i = 0; i < order.size(); i++) order[i] = i * 7919 % order.size();
  MUST(cudaMemcpy(rig.order, order.data(), order.size() * sizeof order[0], cudaMemcpyDefault));
  Segment pages{{address(rig.source), kMessage, kMessage, 0, address(rig.order), htobe32(kLocalKey)},
                {kRemoteBase, kMessage, kMessage, 0, address(rig.order), htobe32(kRemoteKey)},
                uint64_t{rig.messages} * kMessage,
                rig.messages,
                kMessage};
  MUST(cudaMemcpy(segment, &pages, sizeof pages, cudaMemcpyDefault));
  return {{kChannelVersion, 2000, address(rig.pair), address(mailbox), address(failure)},
          address(segment),
          rig.messages,
          1,
          {kRemoteBase, 1, htobe32(kRemoteKey)},
          {address(rig.source + kSpan - 1), 1, htobe32(kLocalKey)}};
}

int main(int, char** arguments) {
  ::setenv("CUDA_MODULE_LOADING", "EAGER", 1);
  ::setvbuf(stdout, nullptr, _IOLBF, 0);
  ::alarm(60);
  cudaLibrary_t library;
  cudaKernel_t farbuf_post;
  cudaFuncAttributes loaded;
  MUST(cudaLibraryLoadFromFile(&library, arguments[1], nullptr, nullptr, 0, nullptr, nullptr, 0));
  MUST(cudaLibraryGetKernel(&farbuf_post, library, "farbuf_post"));
  MUST(cudaFuncGetAttributes(&loaded, reinterpret_cast<const void*>(farbuf_post)));
  cudaStream_t poster, nic;
  for (cudaStream_t* stream : {&poster, &nic}) MUST(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
  Rig rig{on_gpu<Pair>(),         on_gpu<uint8_t>(kDepth * 64),   on_gpu<uint8_t>(kDepth * 64),
          on_gpu<uint8_t>(kSpan), on_gpu<uint8_t>(kSpan),         nullptr,
          on_gpu<uint32_t>(2),    on_gpu<uint32_t>(kMostMessages)};
  auto* stage = pinned<uint8_t>(kDepth * 128);
  auto* one = &(*pinned<uint32_t>() = 1);
  std::vector<uint64_t> sent(kSpan / 8), arrived(kSpan / 8);
  for (size_t i = 0; i < sent.size(); i++) sent[i] = (i + 1) * 0x9e3779b97f4a7c15;
  MUST(cudaMemcpy(rig.source, sent.data(), kSpan, cudaMemcpyDefault));
  MUST(cudaMemcpyAsync(rig.target, rig.source, kMessage, cudaMemcpyDeviceToDevice, nic));

  bool passed = true;
  for (bool on_host : {false, true}) {
    rig.doorbell = on_host ? pinned<uint64_t>() : on_gpu<uint64_t>();
    rig.messages = on_host ? 81920 : kMostMessages;
    PostArguments job = farbuf_job(rig);
    void* parameter = &job;
    enum { kByWarps, kInBatches, kFarbuf, kWays };
    std::vector<double> rates[kWays];
    for (int run = 0; run < 3 * kWays; run++) {
      const int way = run % kWays;
      reset(rig);
      auto start = std::chrono::steady_clock::now();
      if (!on_host) nic_on_gpu<<<1, kThreads, 0, nic>>>(rig);
      if (way != kFarbuf) post_plainly<<<2, kThreads, 0, poster>>>(rig, way == kInBatches);
      if (way == kFarbuf)
        MUST(cudaLaunchKernel(reinterpret_cast<const void*>(farbuf_post), 1, kThreads, &parameter, 0, poster));
      if (on_host) nic_on_host(rig, poster, nic, stage);
      MUST(cudaStreamSynchronize(poster));
      rates[way].push_back(rig.messages /
                           std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
      MUST(cudaMemcpyAsync(rig.finished, one, sizeof *one, cudaMemcpyHostToDevice, poster));
      MUST(cudaDeviceSynchronize());
      MUST(cudaMemcpy(arrived.data(), rig.target, kSpan, cudaMemcpyDefault));
      if (std::memcmp(arrived.data(), sent.data(), uint64_t{rig.messages} * kMessage) == 0) continue;
      std::printf("FAIL way %d moved the wrong bytes\n", way);
      return 1;
    }
    for (auto& each : rates) std::sort(each.begin(), each.end());
    double warps = rates[kByWarps][1], batches = rates[kInBatches][1], ours = rates[kFarbuf][1];
    double ratio = ours / std::max(warps, batches);
    std::printf(
        "NIC as a %s, writes of %u bytes a second, median of 3: put by warps %.0f, batches %.0f, farbuf %.0f "
        "(%.0f%%)\n",
        on_host ? "host thread" : "GPU block", kMessage, warps, batches, ours, 100 * ratio);
    passed &= ratio >= kGoal;
  }
  return !passed;
}
