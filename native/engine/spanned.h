#pragma once

#include "engine/layout.h"

namespace farbuf {

// A layout in the form that RDMA registration needs. `ranges` has the lowest and highest address used in each region.
// `selection` has the layout's pieces, with each address replaced by an offset into the concatenation of `ranges`.
struct Spanned {
  struct Range {
    RegionPtr region;
    uint64_t low, high;
  };
  std::vector<Range> ranges;
  LayoutPtr selection;
};

Spanned spanned_by(const Layout& layout);

}  // namespace farbuf
