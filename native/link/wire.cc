#include "link/wire.h"

#include "engine/limits.h"

namespace farbuf::wire {

Bytes frame(Header header, std::span<const uint8_t> body) {
  header.body_size = static_cast<uint32_t>(body.size());
  Bytes out;
  out.reserve(2 * sizeof header + body.size());  // leave room for a Data header, often appended next
  append(out, header);
  append(out, body.data(), body.size());
  return out;
}

void encode(Bytes& out, const Layout& layout, int version) {
  out.reserve(out.size() + 4 + layout.runs().size() * sizeof(RunRecord));
  append(out, static_cast<uint32_t>(layout.runs().size()));
  const farbuf_run* indexed = nullptr;
  for (const farbuf_run& run : layout.runs()) {
    const RegionPtr& region = layout.origin(run).region;
    bool same = version >= 2 && indexed && indexed->indices == run.indices && indexed->count == run.count;
    uint64_t count = run.indices && !same ? run.count : 0;
    append(out, RunRecord{region ? region->id : 0, run.address - (region ? region->address : 0), run.piece_size,
                          run.stride, same ? kSameIndices : count});
    append(out, run.indices, count * sizeof(uint32_t));
    if (run.indices) indexed = &run;
  }
}

LayoutPtr decode(Reader& in, const FindRegion& find_region) {
  LayoutBuilder out;
  IndexTablePtr table;
  auto runs = in.read<uint32_t>();
  out.reserve(std::min<size_t>(runs, in.left() / sizeof(RunRecord)));
  for (; runs > 0; runs--) {
    auto record = in.read<RunRecord>();
    RegionPtr region = find_region ? find_region(record.region) : nullptr;
    if (region && record.offset > region->size) throw Error(Code::OutOfRange, "a piece lies outside its region");
    uint64_t address = record.offset + (region ? region->address : 0);
    if (record.count == 0) {
      out.add(region, address, record.piece_size);
      continue;
    }
    if (record.count != kSameIndices || !table) {
      if (record.count > limits::kViewPieces) throw Error(Code::Limit, "a view has too many pieces");
      auto raw = in.take(record.count * sizeof(uint32_t));
      std::vector<uint32_t> indices(record.count);
      std::memcpy(indices.data(), raw.data(), raw.size());
      table = IndexTable::of(std::move(indices));
    }
    out.add(region, {0, address, record.piece_size, record.stride, table->size(), table->data()}, table);
  }
  return out.build();
}

}  // namespace farbuf::wire
