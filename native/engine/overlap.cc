#include "engine/overlap.h"

#include <algorithm>

namespace farbuf {
namespace {

using Intervals = std::vector<std::pair<uint64_t, uint64_t>>;

Intervals sorted_bounds(const Layout& layout) {
  Intervals all;
  all.reserve(layout.runs().size());
  for (const auto& run : layout.runs()) all.emplace_back(layout.origin(run).low, layout.origin(run).high);
  std::sort(all.begin(), all.end());
  return all;
}

Intervals sorted_pieces(const Layout& layout) {
  Intervals all;
  all.reserve(layout.pieces());
  layout.each_piece(0, layout.size(), [&](auto&, uint64_t at, uint64_t length) { all.emplace_back(at, at + length); });
  std::sort(all.begin(), all.end());
  return all;
}

bool any_touch(const Intervals& sorted) {
  return std::adjacent_find(sorted.begin(), sorted.end(), [](auto& a, auto& b) { return a.second > b.first; }) !=
         sorted.end();
}

bool any_shared(const Intervals& a, const Intervals& b) {
  for (auto i = a.begin(), j = b.begin(); i != a.end() && j != b.end();) {
    if (i->second <= j->first) {
      ++i;
    } else if (j->second <= i->first) {
      ++j;
    } else {
      return true;
    }
  }
  return false;
}

// A quick check. True means that no two pages of the run overlap. False means that they might.
bool known_distinct(const farbuf_run& run, const Layout::Origin& origin) {
  return !run.indices || (run.stride >= run.piece_size && origin.table->distinct());
}

}  // namespace

bool overlaps_itself(const Layout& layout) {
  if (layout.pieces() <= 1 || layout.known_disjoint_) return false;
  bool proven = !any_touch(sorted_bounds(layout)) &&
                std::ranges::all_of(layout.runs(), [&](auto& run) { return known_distinct(run, layout.origin(run)); });
  return !(layout.known_disjoint_ = proven || !any_touch(sorted_pieces(layout)));
}

bool overlap(const Layout& a, const Layout& b) {
  return any_shared(sorted_bounds(a), sorted_bounds(b)) && any_shared(sorted_pieces(a), sorted_pieces(b));
}

}  // namespace farbuf
