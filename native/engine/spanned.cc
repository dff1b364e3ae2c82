#include "engine/spanned.h"

#include <algorithm>

namespace farbuf {

Spanned spanned_by(const Layout& layout) {
  const auto& regions = layout.regions();
  auto index_of = [&](const farbuf_run& run) {
    return static_cast<size_t>(std::ranges::lower_bound(regions, layout.origin(run).region) - regions.begin());
  };
  Spanned result;
  for (const auto& region : regions) result.ranges.push_back({region, UINT64_MAX, 0});
  for (const auto& run : layout.runs()) {
    auto& range = result.ranges[index_of(run)];
    range.low = std::min(range.low, layout.origin(run).low);
    range.high = std::max(range.high, layout.origin(run).high);
  }
  std::vector<uint64_t> starts{0};
  for (const auto& range : result.ranges) starts.push_back(starts.back() + range.high - range.low);

  LayoutBuilder out;
  for (const auto& run : layout.runs()) {
    uint64_t low = layout.origin(run).low;
    uint64_t address = starts[index_of(run)] + low - result.ranges[index_of(run)].low;
    if (run.indices) {
      auto lowest = *std::min_element(run.indices, run.indices + run.count);
      std::vector<uint32_t> shifted(run.indices, run.indices + run.count);
      for (auto& index : shifted) index -= lowest;
      auto table = IndexTable::of(std::move(shifted));
      out.add(nullptr, {0, address, run.piece_size, run.stride, run.count, table->data()}, table);
    } else {
      out.add(nullptr, address, run.piece_size);
    }
  }
  result.selection = out.build();
  return result;
}

}  // namespace farbuf
