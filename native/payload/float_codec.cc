#include "payload/float_codec.h"

#include <algorithm>
#include <memory>

#include "base/cpu.h"
#include "payload/groups.h"

namespace farbuf::codec {
namespace {

static_assert(std::has_unique_object_representations_v<BlockHeader> && sizeof(BlockHeader) % 4 == 0);

constexpr size_t kZeroRun = 4096;

uint8_t* escapes_buffer() {
  thread_local Bytes own(kBlockBytes + kGroupValues);
  return own.data();
}

const GroupLoops& loops_of(Variant variant) {
  return variant == Variant::Fastest && has_byte_vectors() ? kVectorLoops : kPlainLoops;
}

bool is_zero(std::span<const uint8_t> bytes) {
  return bytes[0] == 0 && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

struct Model {
  Format format{};
  u32 base = 0, coded = 0, saved = 0;
};

Model fit(Format format, std::span<const uint8_t> block) {
  // A histogram of exponents. kEscape zeros pad its front, so that the sliding window below needs no bounds check.
  u16 counts[kEscape + 256] = {};
  u32 step = sample_step(static_cast<u32>(block.size()), format);
  for (u32 sample = 0; sample < kSamples; sample++) {
    u32 value;
    std::memcpy(&value, block.data() + format.phase + sample * step, sizeof value);
    counts[kEscape + exponent_in(value, format)]++;
  }
  u32 best = 0;
  for (u32 last = 0, coded = 0; last < 1u << format.exponent_bits; last++) {
    coded += counts[kEscape + last] - counts[last];
    best = std::max(best, coded << 8 | last);
  }
  u32 coded = best >> 8, last = best & 255;
  return {format, last - std::min(last, kEscape - 1), coded, bits_saved(format, coded)};
}

// Tries each candidate float format in order. Stops at the first that fits the block well, since later ones save less.
Model choose_model(std::span<const uint8_t> block) {
  Model best;
  if (block.size() < kSmallestCoded) return best;
  for (u32 index = 0; index < kCandidates && best.coded < kSamples / 8 * 7; index++) {
    if (Model model = fit(candidate(index), block); model.saved > best.saved) best = model;
  }
  return best;
}

// `escapes` holds the exponents that have no 3-bit code. Packs them in place, one to a nibble. Any that no nibble can
// represent is written to `outliers` as a whole byte. Returns the number of outliers.
u32 pack_escapes(const BlockHeader& header, uint8_t* escapes, uint8_t* outliers) {
  const u32 count = header.escapes, base = header.base;
  u32 found = 0;
  auto pack = [&](u32 index) {
    u32 nibble = nibble_of(outliers[found] = escapes[index], base);
    found += nibble == kOutlier;
    return nibble;
  };
  for (u32 index = 0; index < count; index += 2) {
    u32 first = pack(index);
    escapes[index / 2] = static_cast<uint8_t>(index + 1 < count ? first | pack(index + 1) << 4 : first);
  }
  return found;
}

// Copies `bytes` to `to`, and zeroes what follows up to `end`.
void write_padded(std::span<const uint8_t> bytes, uint8_t* to, uint8_t* end) {
  std::fill(std::ranges::copy(bytes, to).out, end, 0);
}

// Returns the size written, or 0 if the block does not shrink or does not fit.
size_t encode_floats(std::span<const uint8_t> block, std::span<uint8_t> out, const GroupLoops& loops) {
  Model model = choose_model(block);
  if (model.saved == 0) return 0;
  BlockHeader header{Kind::Floats, model.format, static_cast<u8>(model.base), 0, static_cast<u16>(block.size()), 0, 0};
  size_t room = std::min(out.size(), block.size());
  if (encoded_size(header) > room) return 0;
  uint8_t *to = out.data(), *escapes = escapes_buffer();
  header.escapes = static_cast<u16>(loops.encode(header, &block[model.format.phase], to + sizeof header, escapes));
  thread_local Bytes outliers(kBlockBytes + 1);
  header.outliers = static_cast<u16>(pack_escapes(header, escapes, outliers.data()));
  Sections at = sections_of(header);
  if (at.end > room) return 0;

  std::memcpy(to, &header, sizeof header);
  write_padded({escapes, (header.escapes + 1u) / 2}, to + at.nibbles, to + at.outliers);
  std::memcpy(to + at.outliers, outliers.data(), header.outliers);
  std::memcpy(to + at.edges, block.data(), model.format.phase);
  write_padded(block.subspan(values_end(header)), to + at.edges + model.format.phase, to + at.end);
  return at.end;
}

size_t store(Kind kind, std::span<const uint8_t> block, std::span<uint8_t> out) {
  BlockHeader header{kind, {}, 0, 0, static_cast<u16>(block.size()), 0, 0};
  size_t size = encoded_size(header);
  if (size > out.size()) return 0;
  std::memcpy(out.data(), &header, sizeof header);
  if (kind == Kind::Raw) write_padded(block, out.data() + sizeof header, out.data() + size);
  return size;
}

bool is_known(Format format) {
  for (u32 index = 0; index < kCandidates; index++) {
    Format known = candidate(index);
    if (std::memcmp(&known, &format, sizeof format) == 0) return true;
  }
  return false;
}

void decode_floats(const BlockHeader& header, const uint8_t* from, uint8_t* out, const GroupLoops& loops) {
  const Sections at = sections_of(header);
  const u32 count = header.escapes, base = header.base, phase = header.format.phase;
  uint8_t* escapes = escapes_buffer();
  u32 outlier = at.outliers;
  for (u32 index = 0; index < count; index++) {
    u32 nibble = from[at.nibbles + index / 2] >> index % 2 * 4 & 15;
    if (nibble == kOutlier && outlier == at.edges) refuse_block();
    escapes[index] = nibble == kOutlier ? from[outlier++] : static_cast<uint8_t>(exponent_of(nibble, base));
  }
  // A malformed block may make the decoder read more than `count` entries of `escapes`. Zero those extra entries, so
  // that an earlier block's data cannot leak.
  std::memset(escapes + count, 0, groups_in(header) * kGroupValues - count);
  if (outlier != at.edges || loops.decode(header, from + sizeof header, escapes, out + phase) != count) refuse_block();
  std::memcpy(out, from + at.edges, phase);
  std::memcpy(out + values_end(header), from + at.edges + phase, header.size - values_end(header));
}

}  // namespace

void refuse_block() { throw Error(Code::Protocol, "a compressed block is malformed"); }

double estimate_saving(std::span<const uint8_t> block) {
  return is_zero(block) ? 1 : choose_model(block).saved / (32.0 * kSamples);
}

size_t encode(std::span<const uint8_t> input, std::span<uint8_t> out, Variant variant) {
  size_t written = 0;
  while (!input.empty()) {
    // Start a new block wherever a long sequence of zeros begins or ends.
    auto is_run_at = [&](size_t at) { return is_zero(input.subspan(at, std::min(kZeroRun, input.size() - at))); };
    bool zeros = is_run_at(0);
    size_t length = kZeroRun, most = std::min<size_t>(kBlockBytes, input.size());
    while (length < most && is_run_at(length) == zeros) length += kZeroRun;
    auto block = input.first(std::min(length, most));
    input = input.subspan(block.size());

    size_t size = zeros ? 0 : encode_floats(block, out.subspan(written), loops_of(variant));
    if (size == 0) size = store(zeros ? Kind::Zeros : Kind::Raw, block, out.subspan(written));
    if (size == 0) return 0;
    written += size;
  }
  return written;
}

Block read_block(Reader& blocks, uint64_t room) {
  auto header = Reader(blocks).read<BlockHeader>();
  if (header.kind > Kind::Floats || header.size == 0 || header.size > std::min<uint64_t>(kBlockBytes, room))
    refuse_block();
  if (header.kind == Kind::Floats &&
      (!is_known(header.format) || header.size < kSmallestCoded || header.escapes > groups_in(header) * kGroupValues))
    refuse_block();
  return {header, blocks.take(encoded_size(header))};
}

void decode(const Block& block, uint8_t* out, Variant variant) {
  const BlockHeader& header = block.header;
  if (header.kind == Kind::Floats) return decode_floats(header, block.bytes.data(), out, loops_of(variant));
  if (header.kind == Kind::Zeros) return void(std::memset(out, 0, header.size));
  std::memcpy(out, block.bytes.data() + sizeof header, header.size);
}

}  // namespace farbuf::codec
