#include "payload/float_codec.h"

#include <algorithm>
#include <array>
#include <memory>

#include "base/cpu.h"
#include "payload/exponents.h"

namespace farbuf::codec {
namespace {

enum class Kind : uint8_t { Raw, Zeros, Floats };

// For Floats there follow: the bytes before the first value and after the last, `rest`, `low`, the codes, a nibble for
// each escape, and a byte for each outlier.
struct BlockHeader {
  Kind kind;
  uint8_t width = 0, phase = 0, base = 0;  // the first value starts at byte `phase`
  uint32_t size = 0;                       // once decoded
  uint16_t escapes = 0, outliers = 0;
};

constexpr size_t kMostValues = kBlockBytes / 2;
constexpr size_t kZeroRun = 4096;
constexpr size_t kSmallestCoded = 1024;

// Nibbles stand for this many exponents below the base, and then for those just above the codes.
constexpr uint8_t kNibblesBelow = 11, kOutlier = 15;

struct Scratch {
  uint8_t exponents[kMostValues], escaped[kMostValues], escapes[kMostValues + 1];
};

Scratch& scratch() {
  thread_local auto own = std::make_unique<Scratch>();
  return *own;
}

const Loops& loops_of(Variant variant) {
  if (variant == Variant::Plain) return kPlainLoops;
  return variant == Variant::Widest && has_wide_vectors() ? kWideLoops : kVectorLoops;
}

size_t values_in(const BlockHeader& block) { return (block.size - block.phase) / block.width / 64 * 64; }

bool is_zero(std::span<const uint8_t> bytes) {
  return bytes[0] == 0 && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

// Calls visit(i) for each escaped[i] that is 1.
template <typename Visit>
void each_escape(const uint8_t* escaped, size_t count, Visit&& visit) {
  for (size_t first = 0; first < count; first += 64) {
    uint64_t mask = 0;
    for (size_t part = 0; part < 8; part++) {
      uint64_t bytes;
      std::memcpy(&bytes, escaped + first + 8 * part, sizeof bytes);
      mask |= (bytes * 0x0102040810204080 >> 56) << 8 * part;  // the product's top byte has one bit from each byte
    }
    for (; mask; mask &= mask - 1) visit(first + std::countr_zero(mask));
  }
}

// Samples the block for values of four bytes at each phase. Values of two bytes show as two phases that both fit.
BlockHeader choose_model(std::span<const uint8_t> block) {
  constexpr size_t kSamples = 255;
  // An odd number of values apart, so that the samples do not all fall on one channel of a tensor.
  size_t step = 4 * (((block.size() - 8) / 4 / kSamples - 1) | 1),
         samples = std::min(kSamples, (block.size() - 8) / step);
  std::array<std::array<uint8_t, 256>, 4> counts{};
  for (size_t sample = 0; sample < samples; sample++) {
    uint64_t bytes;
    std::memcpy(&bytes, block.data() + sample * step, sizeof bytes);
    for (size_t phase = 0; phase < 4; phase++) counts[phase][static_cast<uint8_t>(bytes >> (8 * phase + 23))]++;
  }
  struct Window {
    size_t covered = 0, base = 0;
  };
  auto best_window = [](auto&& count_of) {
    Window best;
    for (size_t exponent = 0, covered = 0; exponent < 256; exponent++) {
      covered += count_of(exponent) - (exponent >= kEscape ? count_of(exponent - kEscape) : 0);
      if (covered > best.covered) best = {covered, exponent - std::min<size_t>(exponent, kEscape - 1)};
    }
    return best;
  };
  auto model = [&](size_t width, size_t phase, const Window& window) {
    return BlockHeader{Kind::Floats, static_cast<uint8_t>(width), static_cast<uint8_t>(phase),
                       static_cast<uint8_t>(window.base)};
  };

  std::array<Window, 4> windows;
  for (size_t phase = 0; phase < 4; phase++)
    windows[phase] = best_window([&](size_t at) -> size_t { return counts[phase][at]; });
  size_t phase = std::ranges::max_element(windows, {}, &Window::covered) - windows.begin();
  if (windows[phase].covered < samples / 2) return {Kind::Raw};
  Window both = best_window([&](size_t at) -> size_t { return counts[phase][at] + counts[phase ^ 2][at]; });
  return both.covered > windows[phase].covered + samples / 2 ? model(2, phase % 2, both)
                                                             : model(4, phase, windows[phase]);
}

uint8_t nibble_of(uint8_t exponent, uint8_t base) {
  auto distance = static_cast<uint8_t>(exponent - base + kNibblesBelow);
  return std::min<uint8_t>(distance < kNibblesBelow ? distance : distance - kEscape, kOutlier);
}

uint8_t exponent_of(uint8_t nibble, uint8_t base) {
  return static_cast<uint8_t>(base - kNibblesBelow + (nibble < kNibblesBelow ? nibble : nibble + kEscape));
}

// Returns false, with `out` as it was, if the block would not shrink.
bool encode_floats(std::span<const uint8_t> block, Bytes& out, const Loops& loops) {
  BlockHeader header = choose_model(block);
  if (header.kind != Kind::Floats) return false;
  header.size = static_cast<uint32_t>(block.size());
  size_t count = values_in(header), start = out.size();
  append(out, header);
  append(out, block.data(), header.phase);
  size_t end = header.phase + count * header.width;
  append(out, block.data() + end, block.size() - end);

  auto& [exponents, escaped, escapes] = scratch();
  size_t rest = out.size(), low = rest + count, codes = low + count * (header.width - 2);
  out.resize(codes + count / 8 * 3);
  loops.split(block.data() + header.phase, count, header.width, exponents, &out[rest], &out[low]);
  loops.pack(exponents, count, header.base, &out[codes], escaped);
  size_t found = 0;
  each_escape(escaped, count, [&, from = exponents, to = escapes](size_t i) { to[found++] = from[i]; });

  size_t nibbles = out.size(), outliers = 0;
  out.resize(nibbles + (found + 1) / 2);
  uint8_t* packed = out.data() + nibbles;
  for (size_t i = 0; i < found; i++) {
    uint8_t exponent = escapes[i], nibble = nibble_of(exponent, header.base);
    packed[i / 2] |= static_cast<uint8_t>(nibble << i % 2 * 4);
    escapes[outliers] = exponent;
    outliers += nibble == kOutlier;
  }
  append(out, escapes, outliers);
  header.escapes = static_cast<uint16_t>(found);
  header.outliers = static_cast<uint16_t>(outliers);
  std::memcpy(&out[start], &header, sizeof header);
  if (out.size() - start < block.size()) return true;
  out.resize(start);
  return false;
}

[[noreturn]] void refuse() { throw Error(Code::Protocol, "a compressed block is malformed"); }

void decode_floats(const BlockHeader& header, Reader& in, uint8_t* out, const Loops& loops) {
  if ((header.width != 2 && header.width != 4) || header.phase >= header.width || header.size < kSmallestCoded)
    refuse();
  size_t count = values_in(header), end = header.phase + count * header.width;
  if (header.escapes > count) refuse();
  std::ranges::copy(in.take(header.phase), out);
  std::ranges::copy(in.take(header.size - end), out + end);
  auto rest = in.take(count), low = in.take(count * (header.width - 2)), codes = in.take(count / 8 * 3);
  auto nibbles = in.take((header.escapes + 1) / 2), outliers = in.take(header.outliers);

  auto& [exponents, escaped, escapes] = scratch();
  size_t taken = 0;
  for (size_t i = 0; i < header.escapes; i++) {
    uint8_t nibble = nibbles[i / 2] >> i % 2 * 4 & 15;
    if (nibble == kOutlier && taken == outliers.size()) refuse();
    escapes[i] = nibble == kOutlier ? outliers[taken++] : exponent_of(nibble, header.base);
  }
  loops.unpack(exponents, count, header.base, codes.data(), escaped);
  size_t used = 0;
  each_escape(escaped, count, [&, from = escapes, to = exponents](size_t i) { to[i] = from[used++]; });
  if (used != header.escapes || taken != outliers.size()) refuse();
  loops.join(out + header.phase, count, header.width, exponents, rest.data(), low.data());
}

}  // namespace

void encode(std::span<const uint8_t> input, Bytes& out, Variant variant) {
  while (!input.empty()) {
    // A block ends where a run of zeros begins or ends.
    auto is_run_at = [&](size_t at) { return is_zero(input.subspan(at, std::min(kZeroRun, input.size() - at))); };
    bool zeros = is_run_at(0);
    size_t size = kZeroRun, most = std::min(kBlockBytes, input.size());
    while (size < most && is_run_at(size) == zeros) size += kZeroRun;
    auto block = input.first(std::min(size, most));
    input = input.subspan(block.size());
    if (!zeros && block.size() >= 2 * kSmallestCoded && encode_floats(block, out, loops_of(variant))) continue;
    append(out, BlockHeader{.kind = zeros ? Kind::Zeros : Kind::Raw, .size = static_cast<uint32_t>(block.size())});
    if (!zeros) append(out, block.data(), block.size());
  }
}

size_t decode_block(Reader& blocks, std::span<uint8_t> out, Variant variant) {
  auto header = blocks.read<BlockHeader>();
  if (header.size == 0 || header.size > std::min(kBlockBytes, out.size())) refuse();
  switch (header.kind) {
    case Kind::Raw:
      std::ranges::copy(blocks.take(header.size), out.data());
      break;
    case Kind::Zeros:
      std::memset(out.data(), 0, header.size);
      break;
    case Kind::Floats:
      decode_floats(header, blocks, out.data(), loops_of(variant));
      break;
    default:
      refuse();
  }
  return header.size;
}

}  // namespace farbuf::codec
