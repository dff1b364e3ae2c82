// Types shared by the host and the kernels. No includes: the PTX compiler has no standard headers.
#pragma once

namespace farbuf::cuda {

using u32 = unsigned int;
using u64 = unsigned long long;

// One launch covers at most this many bytes, so that kernels can use 32-bit arithmetic.
constexpr u32 kLaunchBytes = 1u << 30;

constexpr u32 kBlockThreads = 256;
constexpr u32 kCopyBytesPerThread = 128;
constexpr u32 kChecksumBytesPerThread = 2048;
constexpr u32 kChecksumBlock = 64u << 10;

// The part of a farbuf_run that one launch covers. `begin` and `end` are counted from the launch's first byte.
struct DeviceRun {
  u64 address;
  u64 stride;
  u64 indices;  // the device address of a u32 table, or 0 for contiguous bytes
  u32 begin;
  u32 end;
  u32 piece_size;
  u32 skip;  // bytes of the first piece that come before `begin`
};

struct DeviceSpan {
  u64 runs;
  u32 count;
};

struct CopyArguments {
  DeviceSpan from;
  DeviceSpan to;
  u32 length;
  u32 lanes;  // how many threads copy each contiguous part of the view together: a power of two, at most 32
};

// One launch checksums `span`, which is the bytes [offset, offset + length) of a range of `total` bytes. It XORs its
// results into `sums`, which must start zeroed.
struct ChecksumArguments {
  DeviceSpan span;
  u64 sums;
  u32 offset;
  u32 length;
  u32 total;
};

}  // namespace farbuf::cuda
