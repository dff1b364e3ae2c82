#include "cuda/worker.h"

#include <algorithm>
#include <bit>

#include "cuda/codec_arguments.h"
#include "cuda/device.h"

namespace farbuf::cuda {
namespace {

static_assert(kChecksumBlock == FARBUF_CHECKSUM_BLOCK);

// If a copy to or from the host has at most this many pieces, each piece gets its own memcpy call. Those calls are as
// fast as launching a kernel, and never wait for other processes' kernels.
constexpr int kCopyEngineExtents = 32;

constexpr uint64_t kBulkBytes = 64 << 20;

// The GPU staging buffer fits FARBUF_STAGING_BYTES of data even when encoded: a codec block takes up to kSlotBytes.
constexpr uint64_t kStagingBytes = FARBUF_STAGING_BYTES / codec::kBlockBytes * kSlotBytes;

uint64_t divide_up(uint64_t a, uint64_t b) { return (a + b - 1) / b; }

bool is_contiguous(const farbuf_span& span) { return farbuf_span_front(&span).length == span.length; }

bool suits_copy_engine(farbuf_span span) {
  farbuf_extent extent;
  for (int i = 0; i < kCopyEngineExtents; i++) farbuf_span_next(&span, &extent);
  return span.length == 0;
}

// Returns how many threads copy each piece. A small piece gets fewer, since most of a warp would otherwise idle.
u32 lanes_for(uint64_t piece_size) {
  return std::bit_floor(static_cast<u32>(std::clamp<uint64_t>(piece_size / 32, 1, 32)));
}

}  // namespace

Worker::Worker(Device& device) : device_(device) {
  check(api().stream_create(&stream_, kStreamNonBlocking), "create a CUDA stream");
  check(api().event_create(&copied_, kEventDisableTiming), "create a CUDA event");
}

void Worker::zero(Address address, uint64_t size) { check(api().fill(address, 0, size, stream_), "zero GPU memory"); }

void Worker::read(farbuf_span from, uint8_t* host) {
  farbuf_run packed{.piece_size = from.length, .count = 1};
  if (!suits_copy_engine(from)) {
    packed.address = staging();
    copy(from, {&packed, 0, from.length});
    from = {&packed, 0, from.length};
  }
  for (farbuf_extent extent; farbuf_span_next(&from, &extent); host += extent.length) {
    check(api().download(host, extent.address, extent.length, stream_), "copy from the GPU");
  }
}

void Worker::write(farbuf_span to, const uint8_t* host) {
  if (!suits_copy_engine(to)) {
    farbuf_run packed{.address = staging(), .piece_size = to.length, .count = 1};
    write({&packed, 0, to.length}, host);
    return copy({&packed, 0, to.length}, to);
  }
  for (farbuf_extent extent; farbuf_span_next(&to, &extent); host += extent.length) {
    check(api().upload(extent.address, host, extent.length, stream_), "copy to the GPU");
  }
}

void Worker::copy(farbuf_span from, farbuf_span to) {
  while (from.length > 0) {
    if (is_contiguous(from) && is_contiguous(to)) {
      return copy_contiguous(farbuf_span_front(&from).address, farbuf_span_front(&to).address, from.length);
    }
    u32 length = std::min(PieceTable::fitting(from), PieceTable::fitting(to));
    PieceTable table = empty_table();
    CopyArguments job{table.add(from, length), table.add(to, length), length};
    job.lanes = lanes_for(length / table.pieces());
    uint64_t tiles = divide_up(length, job.lanes * kCopyBytesPerThread);
    launch(device_.kernels().copy, table, tiles * job.lanes, &job);
    farbuf_span_skip(&from, length);
    farbuf_span_skip(&to, length);
  }
}

// Uses cuMemcpyAsync and not cuMemcpyDtoDAsync, since either side may be registered host memory.
void Worker::copy_contiguous(Address from, Address to, uint64_t length) {
  if (length < kBulkBytes) return check(api().copy(to, from, length, stream_), "copy on the GPU");
  StreamHandle bulk = device_.bulk_stream();
  check(api().copy(to, from, length, bulk), "copy on the GPU");
  bool recorded = api().event_record(copied_, bulk) == kSuccess;
  check(recorded ? api().event_synchronize(copied_) : api().stream_synchronize(bulk), "copy on the GPU");
}

void Worker::checksum(farbuf_span span, uint32_t* sums) {
  while (span.length > 0) {
    auto total = static_cast<u32>(std::min<uint64_t>(span.length, kLaunchBytes));
    uint64_t blocks = divide_up(total, kChecksumBlock);
    zero(staging(), blocks * sizeof *sums);
    for (u32 offset = 0; offset < total;) {
      u32 length = std::min(PieceTable::fitting(span), total - offset);
      PieceTable table = empty_table();
      ChecksumArguments job{table.add(span, length), staging(), offset, length, total};
      launch(device_.kernels().checksum, table, divide_up(length, kChecksumBytesPerThread) + 1, &job);
      farbuf_span_skip(&span, length);
      offset += length;
    }
    check(api().download(sums, staging(), blocks * sizeof *sums, stream_), "copy checksums from the GPU");
    sums += blocks;
  }
}

Result Worker::finish() {
  table_in_use_ = false;
  return api().stream_synchronize(stream_);
}

Address Worker::staging() {
  if (!staging_) check(api().allocate(&staging_, kStagingBytes), "allocate a staging buffer on the GPU");
  return staging_;
}

PieceTable Worker::empty_table() {
  if (!host_table_) check(api().host_allocate(&host_table_, PieceTable::kBytes, 0), "allocate a pinned index table");
  if (!device_table_) check(api().allocate(&device_table_, PieceTable::kBytes), "allocate an index table on the GPU");
  if (table_in_use_) check(finish(), "finish a kernel");
  table_in_use_ = true;
  return {static_cast<uint8_t*>(host_table_), device_table_};
}

void Worker::launch(FunctionHandle kernel, const PieceTable& table, uint64_t threads, void* arguments) {
  check(api().upload(device_table_, host_table_, table.size(), stream_), "copy an index table to the GPU");
  launch(kernel, threads, arguments);
}

void Worker::launch(FunctionHandle kernel, uint64_t threads, void* arguments) {
  auto blocks = static_cast<unsigned>(divide_up(threads, kBlockThreads));
  check(api().launch(kernel, blocks, 1, 1, kBlockThreads, 1, 1, 0, stream_, &arguments, nullptr), "launch a kernel");
}

}  // namespace farbuf::cuda
