#pragma once

#include <cstddef>
#include <cstdint>

namespace farbuf {

// memcpy with non-temporal stores, for one slice of a copy that is too large for the caches. Plain memcpy sees only the
// small slice, so it would read each cache line before overwriting it.
void copy_past_caches(uint8_t* to, const uint8_t* from, size_t size);

}  // namespace farbuf
