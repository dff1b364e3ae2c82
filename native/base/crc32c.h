#pragma once

#include <cstddef>
#include <cstdint>

namespace farbuf {

// Extends `crc` (0 at the start) over more bytes, with the CPU's CRC32C instruction.
uint32_t crc32c(uint32_t crc, const uint8_t* data, size_t size);

}  // namespace farbuf
