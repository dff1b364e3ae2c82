// Types shared by the host and the codec's kernels.
#pragma once

#include "../payload/float_format.h"
#include "kernel_arguments.h"

namespace farbuf::cuda {

// Each block is first encoded into a scratch slot of this size, since its final offset depends on earlier blocks'
// sizes.
constexpr u32 kSlotBytes = sizeof(codec::BlockHeader) + codec::kBlockBytes;

struct EncodeArguments {
  DeviceSpan from;
  u64 slots;
  u64 sizes;  // a u32 for each slot
  u32 length;
};

// The farbuf_join kernel writes the encoded blocks' total size to `total`. If that size is at most `room`, the kernel
// also concatenates the blocks at `to`.
struct JoinArguments {
  u64 slots;
  u64 sizes;
  u64 to;
  u64 total;
  u32 room;
};

struct BlockPlace {
  u32 offset;    // of the block within the encoded bytes
  u32 position;  // of its decoded bytes within the destination span
};

// The host has checked the block headers. If a block contradicts its header, the kernel sets the u32 at `malformed`.
struct DecodeArguments {
  DeviceSpan to;
  u64 blocks;
  u64 places;
  u64 malformed;
};

}  // namespace farbuf::cuda
