// Measures baselines: how fast the machine moves bytes without farbuf's protocol, in bytes per second.
#pragma once

#include "base/clock.h"
#include "engine/layout.h"

namespace farbuf {

// Times a repeated single-threaded memcpy, device copy or gather kernel.
double copy_ceiling(const Layout& from, const Layout& to, Milliseconds duration);

// Times sending a `size`-byte buffer over `streams` loopback TCP connections, with a thread at each end of each.
double socket_ceiling(uint64_t size, unsigned streams, Milliseconds duration);

}  // namespace farbuf
