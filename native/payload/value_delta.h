// The difference between two equally long runs of 16-bit values, version 1.
//
// Each changed value is two varints: how many unchanged values precede it, and the zigzag of its step as an integer. A
// float that moved a little has a small step. Wider values are several 16-bit ones, and an odd last byte is one too.
#pragma once

#include <optional>

#include "base/bytes.h"

namespace farbuf {

// Returns nothing if the delta would be longer than `most`.
std::optional<Bytes> make_delta(std::span<const uint8_t> before, std::span<const uint8_t> after, size_t most);

// Throws Protocol if the delta is malformed or does not fit. The values may then be partly changed.
void apply_delta(std::span<uint8_t> values, std::span<const uint8_t> delta);

}  // namespace farbuf
