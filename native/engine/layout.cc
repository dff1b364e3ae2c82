#include "engine/layout.h"

#include <algorithm>

#include "engine/limits.h"

namespace farbuf {
namespace {

// Returns a * b + c, and throws on overflow, since the numbers may come from a peer.
uint64_t checked(uint64_t a, uint64_t b, uint64_t c) {
  uint64_t result;
  if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result)) {
    throw Error(Code::OutOfRange, "a range wraps around the end of the address space");
  }
  return result;
}

uint64_t end_of(const farbuf_run& run) { return run.start + run.piece_size * run.count; }

template <typename Map>
void add_mapped(LayoutBuilder& out, const RegionPtr& region, farbuf_run run, Map&& map) {
  std::vector<uint32_t> mapped(run.count);
  std::transform(run.indices, run.indices + run.count, mapped.begin(), map);
  auto table = IndexTable::of(std::move(mapped));
  run.indices = table->data();
  out.add(region, run, table);
}

// Fast path: adds the pages in `pick` as a single run, if they all lie within one run of `base`. Otherwise returns
// false.
bool select_pages(LayoutBuilder& out, const Layout& base, farbuf_run pick, const Layout::Origin& bounds) {
  const farbuf_run& host = *base.span(bounds.low, 1).runs;
  if (bounds.high > end_of(host) || pick.stride == 0) return false;
  const RegionPtr& region = base.origin(host).region;
  uint64_t lowest = (bounds.low - pick.address) / pick.stride;
  uint64_t inside = bounds.low - host.start;

  if (!host.indices && pick.address >= host.start) {
    pick.address += host.address - host.start;
    out.add(region, pick, bounds.table);
  } else if (!host.indices) {
    pick.address = host.address + inside;
    add_mapped(out, region, pick, [&](uint32_t index) { return static_cast<uint32_t>(index - lowest); });
  } else if (pick.stride % host.piece_size == 0 && inside % host.piece_size + pick.piece_size <= host.piece_size) {
    const uint32_t* first = host.indices + inside / host.piece_size;
    uint64_t step = pick.stride / host.piece_size;
    pick.address = host.address + inside % host.piece_size;
    pick.stride = host.stride;
    add_mapped(out, region, pick, [&](uint32_t index) { return first[(index - lowest) * step]; });
  } else {
    return false;
  }
  return true;
}

}  // namespace

LayoutPtr Layout::whole(const RegionPtr& region) {
  LayoutBuilder out;
  out.add(region, region->address, region->size);
  return out.build();
}

LayoutPtr Layout::range(uint64_t offset, uint64_t length) {
  LayoutBuilder out;
  out.add(nullptr, offset, length);
  return out.build();
}

LayoutPtr Layout::pages(uint64_t offset, uint64_t piece_size, uint64_t stride, IndexTablePtr indices) {
  LayoutBuilder out;
  out.add(nullptr, {0, offset, piece_size, stride, indices->size(), indices->data()}, indices);
  return out.build();
}

LayoutPtr Layout::concat(std::span<const LayoutPtr> parts) {
  LayoutBuilder out;
  out.reserve(parts.size());
  for (const auto& part : parts) out.add_range(*part, 0, part->size());
  return out.build();
}

LayoutPtr Layout::select(const Layout& selection) const {
  LayoutBuilder out;
  out.reserve(selection.runs_.size());
  out.add_selected(*this, selection);
  return out.build();
}

LayoutPtr Layout::select_each(std::span<const LayoutPtr> layers, const Layout& selection) {
  LayoutBuilder out;
  out.reserve(layers.size());
  for (const auto& layer : layers) out.add_selected(*layer, selection);
  return out.build();
}

farbuf_span Layout::span(uint64_t position, uint64_t length) const {
  auto holder = std::partition_point(runs_.begin(), runs_.end(), [&](auto& run) { return end_of(run) <= position; });
  return {runs_.data() + (holder - runs_.begin()), position, length};
}

void LayoutBuilder::add(const RegionPtr& region, uint64_t address, uint64_t length) {
  if (length > 0) push({0, address, length, 0, 1, nullptr}, {region, nullptr, address, checked(address, 1, length)});
}

void LayoutBuilder::add(const RegionPtr& region, farbuf_run run, const IndexTablePtr& table) {
  if (run.count == 0 || run.piece_size == 0) return;
  auto [lowest, highest, consecutive] =
      run.count == table->size() ? table->bounds() : IndexBounds::of({run.indices, run.count});
  uint64_t high = checked(checked(highest, run.stride, run.address), 1, run.piece_size);
  uint64_t low = run.address + lowest * run.stride;
  if (run.count == 1 || (run.stride == run.piece_size && consecutive)) return add(region, low, high - low);
  push(run, {region, table, low, high});
}

void LayoutBuilder::add_range(const Layout& from, uint64_t position, uint64_t length) {
  for (farbuf_span rest = from.span(position, length); rest.length > 0;) {
    farbuf_run run = *rest.runs;
    const Layout::Origin& origin = from.origin(*rest.runs);
    uint64_t inside = rest.position - run.start;
    uint64_t whole_pieces = std::min(rest.length, end_of(run) - rest.position) / run.piece_size;
    if (run.indices && inside % run.piece_size == 0 && whole_pieces > 0) {
      run.indices += inside / run.piece_size;
      run.count = whole_pieces;
      add(origin.region, run, origin.table);
      farbuf_span_skip(&rest, whole_pieces * run.piece_size);
    } else {
      farbuf_extent extent = farbuf_span_front(&rest);
      add(origin.region, extent.address, extent.length);
      farbuf_span_skip(&rest, extent.length);
    }
  }
}

void LayoutBuilder::add_selected(const Layout& from, const Layout& selection) {
  for (const farbuf_run& pick : selection.runs()) {
    const Layout::Origin& bounds = selection.origin(pick);
    if (bounds.high > from.size()) {
      throw Error(Code::OutOfRange,
                  "a piece ends at byte " + std::to_string(bounds.high) + " of only " + std::to_string(from.size()));
    }
    if (!pick.indices) {
      add_range(from, pick.address, pick.piece_size);
    } else if (!select_pages(*this, from, pick, bounds)) {
      selection.each_piece(pick.start, end_of(pick) - pick.start,
                           [&](const RegionPtr&, uint64_t at, uint64_t length) { add_range(from, at, length); });
    }
  }
}

void LayoutBuilder::reserve(size_t runs) {
  layout_->runs_.reserve(runs);
  layout_->origins_.reserve(runs);
}

void LayoutBuilder::push(farbuf_run run, Layout::Origin origin) {
  Layout& layout = *layout_;
  if (origin.region &&
      (origin.low < origin.region->address || origin.high - origin.region->address > origin.region->size)) {
    throw Error(Code::OutOfRange, "a piece lies outside its region");
  }
  run.start = layout.size_;
  layout.size_ = checked(run.piece_size, run.count, layout.size_);
  if (layout.size_ > limits::kViewBytes) throw Error(Code::Limit, "a view holds at most 1 TiB");

  bool same_region = !layout.runs_.empty() && layout.origins_.back().region == origin.region;
  if (same_region && !run.indices && !layout.runs_.back().indices && layout.origins_.back().high == origin.low) {
    layout.runs_.back().piece_size += run.piece_size;
    layout.origins_.back().high = origin.high;
    return;
  }
  layout.pieces_ += run.count;
  if (layout.pieces_ > limits::kViewPieces) {
    throw Error(Code::Limit, "a view holds at most " + std::to_string(limits::kViewPieces) + " pieces");
  }
  if (layout.runs_.size() == limits::kViewRuns) {
    throw Error(Code::Limit, "a view holds at most " + std::to_string(limits::kViewRuns) + " runs of equal pieces");
  }
  if (origin.region && !same_region) layout.regions_.push_back(origin.region);
  layout.runs_.push_back(run);
  layout.origins_.push_back(std::move(origin));
}

LayoutPtr LayoutBuilder::build() {
  auto& regions = layout_->regions_;
  std::sort(regions.begin(), regions.end());
  regions.erase(std::unique(regions.begin(), regions.end()), regions.end());
  return std::move(layout_);
}

}  // namespace farbuf
