#include "cuda/piece_table.h"

#include <algorithm>
#include <cstring>

namespace farbuf::cuda {
namespace {

// The first part of a span: as much as a single DeviceRun can describe.
struct Part {
  DeviceRun run;
  const uint32_t* indices;
  uint64_t index_count;
  u32 length;
};

Part front_part(const farbuf_span& span) {
  const farbuf_run& run = *span.runs;
  uint64_t inside = span.position - run.start;
  uint64_t length = std::min(span.length, run.piece_size * run.count - inside);
  farbuf_extent front = farbuf_span_front(&span);
  if (front.length == length || run.piece_size > kLaunchBytes) {
    return {{.address = front.address}, nullptr, 0, static_cast<u32>(front.length)};
  }
  auto piece_size = static_cast<u32>(run.piece_size);
  auto skip = static_cast<u32>(inside % piece_size);
  return {{.address = run.address, .stride = run.stride, .piece_size = piece_size, .skip = skip},
          run.indices + inside / piece_size,
          (skip + length + piece_size - 1) / piece_size,
          static_cast<u32>(length)};
}

}  // namespace

u32 PieceTable::fitting(farbuf_span span) {
  constexpr size_t kSmallestPart = sizeof(DeviceRun) + sizeof(u32);
  span.length = std::min<uint64_t>(span.length, kLaunchBytes);
  size_t room = kBytes / 2 - alignof(DeviceRun);
  u32 length = 0;
  while (span.length > 0 && room >= kSmallestPart) {
    Part part = front_part(span);
    room -= sizeof(DeviceRun);
    uint64_t most = room / sizeof(u32);
    if (part.index_count > most) return static_cast<u32>(length + most * part.run.piece_size - part.run.skip);
    room -= part.index_count * sizeof(u32);
    length += part.length;
    farbuf_span_skip(&span, part.length);
  }
  return length;
}

DeviceSpan PieceTable::add(farbuf_span span, u32 length) {
  span.length = length;
  size_ = (size_ + alignof(DeviceRun) - 1) / alignof(DeviceRun) * alignof(DeviceRun);
  DeviceSpan added{device_ + size_, 0};
  for (farbuf_span rest = span; rest.length > 0; added.count++) farbuf_span_skip(&rest, front_part(rest).length);

  uint8_t* next_run = host_ + size_;
  size_ += added.count * sizeof(DeviceRun);
  Part uploaded{};  // remembered so that consecutive runs with the same index table upload it only once
  for (u32 position = 0; span.length > 0; next_run += sizeof(DeviceRun)) {
    Part part = front_part(span);
    part.run.begin = position;
    part.run.end = position += part.length;
    if (part.indices && part.indices == uploaded.indices && part.index_count <= uploaded.index_count) {
      part.run.indices = uploaded.run.indices;
    } else if (part.indices) {
      part.run.indices = device_ + size_;
      std::memcpy(host_ + size_, part.indices, part.index_count * sizeof(u32));
      size_ += part.index_count * sizeof(u32);
      uploaded = part;
    }
    std::memcpy(next_run, &part.run, sizeof part.run);
    pieces_ += std::max<uint64_t>(part.index_count, 1);
    farbuf_span_skip(&span, part.length);
  }
  return added;
}

}  // namespace farbuf::cuda
