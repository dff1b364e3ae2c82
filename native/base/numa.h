// Keeps a process on one NUMA node. The build picks one numa_*.cc.
#pragma once

#include <span>

namespace farbuf::numa {

// Pins all current and future threads to the permitted cores among `cpus`. Returns whether memory was bound too, which
// many containers forbid.
bool bind_process(unsigned node, std::span<const unsigned> cpus);

// Memory policy is per thread, so a thread started before bind_process() must call this before it allocates.
void adopt_binding();

}  // namespace farbuf::numa
