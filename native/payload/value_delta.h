// The format (version 1) of a delta between two equally long arrays of 16-bit values.
//
// Each changed value is two varints: the number of unchanged values since the last change, and the new value minus the
// old, zigzag-encoded. Values are subtracted as integers, which gives a small difference for a float that changed a
// little. Wider values are treated as several 16-bit values, and an odd last byte is padded with zero.
#pragma once

#include <optional>

#include "base/bytes.h"

namespace farbuf {

// Returns nothing if the delta would be longer than `most`.
std::optional<Bytes> make_delta(std::span<const uint8_t> before, std::span<const uint8_t> after, size_t most);

// Throws Protocol if the delta is malformed or reaches past the end of `values`, which may then be partly changed.
void apply_delta(std::span<uint8_t> values, std::span<const uint8_t> delta);

}  // namespace farbuf
