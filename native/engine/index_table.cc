#include "engine/index_table.h"

#include <algorithm>

namespace farbuf {

IndexBounds IndexBounds::of(std::span<const uint32_t> indices) {
  uint32_t lowest = UINT32_MAX, highest = 0;
  for (uint32_t index : indices) {
    lowest = std::min(lowest, index);
    highest = std::max(highest, index);
  }
  auto gap = [](uint32_t a, uint32_t b) { return uint64_t{a} + 1 != b; };
  return {lowest, highest, std::ranges::adjacent_find(indices, gap) == indices.end()};
}

IndexTablePtr IndexTable::of(std::vector<uint32_t> indices) {
  thread_local std::weak_ptr<const IndexTable> last;
  IndexTablePtr table = last.lock();
  if (!table || table->indices_ != indices) last = table = std::make_shared<IndexTable>(std::move(indices));
  return table;
}

bool IndexTable::distinct() const {
  std::call_once(checked_, [&] {
    uint64_t width = uint64_t{bounds_.highest} - bounds_.lowest + 1;
    if (width / 1024 > size()) {  // the indices are too sparse for a bitmap
      auto sorted = indices_;
      std::ranges::sort(sorted);
      distinct_ = std::ranges::adjacent_find(sorted) == sorted.end();
      return;
    }
    std::vector<bool> seen(width);
    for (uint32_t index : indices_) {
      if (seen[index - bounds_.lowest]) return;
      seen[index - bounds_.lowest] = true;
    }
    distinct_ = true;
  });
  return distinct_;
}

}  // namespace farbuf
