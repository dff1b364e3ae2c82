// Every limit of the data path. Both ends of a link rely on the same numbers.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace farbuf::limits {

constexpr uint64_t kViewBytes = uint64_t{1} << 40;
constexpr uint64_t kViewPieces = 1 << 23;
constexpr uint64_t kViewRuns = 1 << 19;

// The largest frame body. It fits two encoded views of the maximum size.
constexpr uint32_t kFrameBodyBytes = 112 << 20;

// Limits on one link's requests in flight: their number, and their bodies' total size. The sender queues the rest.
constexpr size_t kWindowRequests = 256;
constexpr uint64_t kWindowBytes = 128 << 20;

// The most memory that a link may use for the layouts and checksums of its peer's requests. Requests that would exceed
// it are refused.
constexpr uint64_t kServedMemoryBytes = 512 << 20;

// The most bytes of notifications that may be received and not yet handed to the program.
constexpr uint64_t kUndeliveredBytes = 256 << 20;

// The number of staging buffers in each pool. Each has FARBUF_STAGING_BYTES.
constexpr size_t kStagingBuffers = 16;

// How long a stream may hold a staging buffer while it waits for its peer, so that a slow peer cannot starve others.
constexpr std::chrono::milliseconds kStagingTimeout{250};

}  // namespace farbuf::limits
