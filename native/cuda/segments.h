// Memory made with the virtual memory API, as PyTorch's expandable segments are. It has no IPC handle: each of its
// physical allocations is passed as a file descriptor.
#pragma once

#include <array>
#include <optional>

#include "base/descriptor.h"
#include "cuda/device.h"

namespace farbuf::cuda {

struct Segment {
  Descriptor file;
  uint64_t size;
};

using Segments = std::shared_ptr<const std::vector<Segment>>;
using Secret = std::array<uint32_t, 4>;

// Another process fetches the segments' descriptors by sending `mapping` to the socket whose name is `lender`.
struct SegmentsTicket {
  Secret lender;
  Secret mapping;
};

struct MappedSegments {
  Segments segments;
  Secret secret;
  Address base;
};

Secret make_secret();

// Maps the segments end to end and returns the address `offset` bytes into them.
Address map_segments(Device& device, Segments segments, uint64_t offset, uint64_t size);
// Undoes map_segments. Returns false if the address is not in such a mapping.
bool unmap_segments(Device& device, Address address);
std::optional<MappedSegments> find_segments(Address address);
Segments find_segments(const Secret& secret);

SegmentsTicket lend_segments(const MappedSegments& mapped);
Segments borrow_segments(const SegmentsTicket& ticket);

}  // namespace farbuf::cuda
