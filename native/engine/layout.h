#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "engine/index_table.h"
#include "engine/region.h"
#include "farbuf.h"

namespace farbuf {

class Layout;
using LayoutPtr = std::shared_ptr<const Layout>;

// An immutable, ordered list of byte ranges in regions of one kind of memory. A "selection" is a layout without
// regions: its addresses are byte offsets into some other layout.
class Layout {
 public:
  // A run's region and address bounds. They are kept out of farbuf_run to hide them from memory providers.
  struct Origin {
    RegionPtr region;
    IndexTablePtr table;  // keeps the run's indices alive
    uint64_t low, high;
  };

  static LayoutPtr whole(const RegionPtr& region);
  static LayoutPtr range(uint64_t offset, uint64_t length);
  static LayoutPtr pages(uint64_t offset, uint64_t piece_size, uint64_t stride, IndexTablePtr indices);
  static LayoutPtr concat(std::span<const LayoutPtr> parts);

  // Returns the bytes of this layout at the offsets in `selection`.
  LayoutPtr select(const Layout& selection) const;
  // Applies `selection` to each layout in `layers`, and concatenates the results.
  static LayoutPtr select_each(std::span<const LayoutPtr> layers, const Layout& selection);

  farbuf_span span(uint64_t position, uint64_t length) const;

  uint64_t size() const { return size_; }
  bool contains(uint64_t position, uint64_t length) const { return position <= size_ && length <= size_ - position; }
  uint64_t pieces() const { return pieces_; }
  const std::vector<farbuf_run>& runs() const { return runs_; }
  const Origin& origin(const farbuf_run& run) const { return origins_[static_cast<size_t>(&run - runs_.data())]; }
  const std::vector<RegionPtr>& regions() const { return regions_; }
  Memory& memory() const { return *regions_.front()->memory; }

  // Calls visit(region, address, length) for each piece of a range. For a selection, `region` is null.
  template <typename Visit>
  void each_piece(uint64_t position, uint64_t length, Visit&& visit) const {
    for (farbuf_span rest = span(position, length); rest.length > 0;) {
      farbuf_extent extent = farbuf_span_front(&rest);
      visit(origin(*rest.runs).region, extent.address, extent.length);
      farbuf_span_skip(&rest, extent.length);
    }
  }

 private:
  friend class LayoutBuilder;
  friend bool overlaps_itself(const Layout&);

  std::vector<farbuf_run> runs_;
  std::vector<Origin> origins_;
  std::vector<RegionPtr> regions_;
  uint64_t size_ = 0;
  uint64_t pieces_ = 0;
  mutable std::atomic<bool> known_disjoint_ = false;
};

// Builds a layout from runs. It merges adjacent runs, and refuses any that overflow or exceed a limit.
class LayoutBuilder {
 public:
  void add(const RegionPtr& region, uint64_t address, uint64_t length);
  void add(const RegionPtr& region, farbuf_run run, const IndexTablePtr& table);
  void add_range(const Layout& from, uint64_t position, uint64_t length);
  void add_selected(const Layout& from, const Layout& selection);
  void reserve(size_t runs);
  LayoutPtr build();

 private:
  void push(farbuf_run run, Layout::Origin origin);

  std::shared_ptr<Layout> layout_ = std::make_shared<Layout>();
};

}  // namespace farbuf
