// Functions that have one implementation for x86-64 and another for arm64.
#pragma once

#include <cstddef>
#include <cstdint>

namespace farbuf {

// Whether the CPU has the vector instructions that the codec uses: AVX2, or NEON, which every arm64 has.
bool has_byte_vectors();

// Extends `crc` (0 at the start) over more bytes, with the CPU's CRC32C instruction.
uint32_t crc32c(uint32_t crc, const uint8_t* data, size_t size);

// memcpy with non-temporal stores, for one slice of a copy that is too large for the caches. Plain memcpy would choose
// cached stores, because it sees only the small slice.
void copy_past_caches(uint8_t* to, const uint8_t* from, size_t size);

}  // namespace farbuf
