// Keeps threads and buffers on a NIC's NUMA node. Both calls are hints: a container may forbid them.
#pragma once

#include <cstdint>
#include <span>
#include <thread>

namespace farbuf::verbs {

// Pins a thread to those of `cpus` that the process may use. If there are none, lets it use all of the process's CPUs.
void run_near(std::thread& thread, std::span<const uint32_t> cpus);

// Makes Linux prefer a NUMA node for pages that are not yet faulted in. Does nothing if `node` is negative.
void allocate_near(void* pages, size_t size, int node);

}  // namespace farbuf::verbs
