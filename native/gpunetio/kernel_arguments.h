// Types shared by the host and the copy kernel.
#pragma once

#include "farbuf_channel.h"

namespace farbuf::gpunetio {

// The version of the DOCA headers that the kernel is compiled against: 2.0.2.
constexpr uint32_t kDeviceCodeVersion = 0x020002;

// The most threads that post at once. All of their writes must fit in the send ring together.
constexpr uint32_t kMostPostingThreads = 512;

// A unit is the range of bytes that one thread posts at a time. Limiting its size limits the bytes in flight, which
// keeps cancellation fast.
constexpr uint32_t kLargestUnit = 256 << 10;

// A unit is no larger than a piece, so it crosses at most one piece boundary on each side: three writes at most.
constexpr uint32_t kWritesPerUnit = 3;

// One side of a copy. Byte N is in piece P = (skip + N) / piece_size. Piece P starts at address + indices[P] * stride.
struct Side {
  uint64_t address, stride, piece_size, skip;
  // The device address of a u32 table, or 0 for contiguous bytes.
  uint64_t indices;
  uint32_t key;
};

// A range of bytes that lies within one run on each side. It is split into units, one per thread. The first unit is
// `unit_skip` bytes shorter than `unit_size`.
struct Segment {
  Side local, remote;
  uint64_t length;
  // The number of units in this segment and all earlier ones.
  uint64_t units_end;
  uint32_t unit_size, unit_skip;
};

struct PostArguments {
  Queue queue;
  uint64_t segments, units;
  uint32_t segment_count;
  // The kernel ends by reading a byte from `probe` into `sink`. That read completes only after all writes have landed.
  Window probe, sink;
};

}  // namespace farbuf::gpunetio
