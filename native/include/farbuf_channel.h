// Types used both by host code and by kernels that post RDMA requests. A kernel should include farbuf_gpunetio.cuh.
#pragma once

#include <stdint.h>

namespace farbuf::gpunetio {

// Increase this whenever a struct in this file changes.
constexpr uint32_t kChannelVersion = 1;

// The first failure disables a queue permanently. For kNicError, bits 8-15 hold the NIC's error code (its syndrome).
enum Failure : uint32_t { kNone, kNicError, kSilence, kStopped, kOutOfRange, kOtherVersion };

// Lives in pinned host memory, so that the host and running kernels both see it.
struct Mailbox {
  // Set by the host to make every waiting kernel give up at once.
  uint32_t stop;
  // Set by the host to stop farbuf's own copy kernel from posting more requests.
  uint32_t cancel;
  uint32_t failure;
  // Set by the copy kernel if `cancel` stopped it early.
  uint32_t cancelled;
  // How many requests the NIC has completed. Updated periodically.
  uint64_t completed;
};

struct Queue {
  uint32_t version;
  // How long a kernel may wait without any completion before it fails.
  uint32_t patience_ms;
  // The addresses of three things: DOCA's queue pair, the Mailbox, and a copy of the failure code kept in GPU memory.
  uint64_t pair, mailbox, failure;
};

// A registered memory range. The key is big-endian.
struct Window {
  uint64_t address, size;
  uint32_t key;
};

// The argument with which a kernel writes from one local view to one remote view.
struct Channel {
  Queue queue;
  Window local, remote;
};

}  // namespace farbuf::gpunetio
