#include "gpunetio/segments.h"

#include <endian.h>

#include <algorithm>
#include <cstring>

namespace farbuf::gpunetio {
namespace {

using Part = RunCursor::Part;

uint64_t divide_up(uint64_t a, uint64_t b) { return (a + b - 1) / b; }

uint64_t index_bytes(const Part& part, uint64_t length) {
  return part.indices ? divide_up(part.side.skip + length, part.side.piece_size) * sizeof(uint32_t) : 0;
}

// Returns how many of the part's bytes can be sent if their index table may take at most `room` bytes.
uint64_t fitting(const Part& part, size_t room) {
  if (index_bytes(part, part.length) <= room) return part.length;
  return room / sizeof(uint32_t) * part.side.piece_size - part.side.skip;
}

// Aligns the segment's units with the pieces of its local or remote side, whichever has the smaller pieces. A unit is
// the range of bytes that one thread posts at a time.
void choose_units(Segment& segment) {
  segment.unit_size = kLargestUnit;
  for (const Side& side : {segment.local, segment.remote}) {
    if (!side.indices || side.piece_size > segment.unit_size) continue;
    segment.unit_size = static_cast<uint32_t>(side.piece_size);
    segment.unit_skip = static_cast<uint32_t>(side.skip);
  }
}

}  // namespace

RunCursor::RunCursor(std::vector<Run> runs, std::vector<uint32_t> indices, verbs::KeyTable keys)
    : runs_(std::move(runs)), indices_(std::move(indices)), keys_(std::move(keys)) {}

Part RunCursor::front() const {
  const Run& run = runs_[run_];
  uint64_t skip = taken_ % run.piece_size, offset = run.offset + skip;
  if (run.count > 1) {
    const uint32_t* indices = indices_.data() + first_index_ + taken_ / run.piece_size;
    if (auto all = keys_.from(run.low); all.length >= run.high - run.low) {
      return {{all.address + run.offset - run.low, run.stride, run.piece_size, skip, 0, htobe32(all.key)},
              indices,
              run.piece_size * run.count - taken_};
    }
    // The run's pages lie in more than one registration, so return one page at a time.
    offset += *indices * run.stride;
  }
  auto stretch = keys_.from(offset);
  return {{.address = stretch.address, .key = htobe32(stretch.key)},
          nullptr,
          std::min(stretch.length, run.piece_size - skip)};
}

void RunCursor::advance(uint64_t bytes) {
  const Run& run = runs_[run_];
  if ((taken_ += bytes) < run.piece_size * run.count) return;
  if (run.count > 1) first_index_ += run.count;
  run_++;
  taken_ = 0;
}

Table fill_table(RunCursor& local, RunCursor& remote, std::span<uint8_t> host, uint64_t device) {
  constexpr size_t kLeastRoom = 2 * sizeof(Segment);
  std::vector<Segment> segments;
  Table table{};
  auto room = [&] { return host.size() - alignof(Segment) - table.bytes - segments.size() * sizeof(Segment); };
  auto place = [&](Part& part, uint64_t length) {
    if (!part.indices) return part.side;
    part.side.indices = device + table.bytes;
    std::memcpy(host.data() + table.bytes, part.indices, index_bytes(part, length));
    table.bytes += index_bytes(part, length);
    return part.side;
  };

  while (!local.finished() && !remote.finished() && room() >= kLeastRoom) {
    Part here = local.front(), there = remote.front();
    size_t half = (room() - sizeof(Segment)) / 2;
    uint64_t length = std::min(fitting(here, half), fitting(there, half));
    Segment segment{place(here, length), place(there, length), length};
    choose_units(segment);
    segment.units_end = table.units += divide_up(segment.unit_skip + length, segment.unit_size);
    segments.push_back(segment);
    uint64_t into_piece = there.indices ? *there.indices * there.side.stride + there.side.skip : 0;
    table.probe = {there.side.address + into_piece, 1, there.side.key};
    local.advance(length);
    remote.advance(length);
  }

  table.bytes = divide_up(table.bytes, alignof(Segment)) * alignof(Segment);
  table.segments = device + table.bytes;
  table.segment_count = static_cast<uint32_t>(segments.size());
  std::memcpy(host.data() + table.bytes, segments.data(), segments.size() * sizeof(Segment));
  table.bytes += segments.size() * sizeof(Segment);
  return table;
}

}  // namespace farbuf::gpunetio
