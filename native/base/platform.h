// Functions that have one implementation for Linux and another for macOS. The build picks one platform_*.cc.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <span>

#include "base/descriptor.h"

namespace farbuf::platform {

// Creates zeroed anonymous memory that any process holding the descriptor can map.
Descriptor create_shared_memory(uint64_t size);

// Whether a peer's shared memory holds `size` bytes and cannot shrink while it is mapped.
bool is_safe_to_map(int fd, uint64_t size);

// Extra mmap flags that fault in all of a mapping's pages up front.
extern const int kPopulate;

// Extra recvmsg flags that set close-on-exec on a received descriptor.
extern const int kReceiveCloseOnExec;

// Makes malloc reuse blocks of a few MiB, such as index tables, instead of faulting in fresh pages each time.
void reuse_large_blocks();

// Marks a socket so that a forked Python child closes it. If the child kept it open, the peer would never see the
// connection end.
void mark_as_private(int socket);

// The kernel's estimate of how many bytes a second a TCP socket delivers, or 0 if it has none.
double delivery_rate(int socket);

// Pins all current and future threads to the permitted cores among `cpus`, and binds memory to the NUMA node. Returns
// false if the memory could not be bound, which many containers forbid.
bool bind_to_numa_node(unsigned node, std::span<const unsigned> cpus);

// Memory policy is per thread, so a thread started before bind_to_numa_node() must call this before it allocates.
void adopt_numa_binding();

void suppress_sigpipe(int socket);
uid_t peer_user(int socket);
unsigned usable_cores();

}  // namespace farbuf::platform
