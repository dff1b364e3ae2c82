#pragma once

#include "engine/layout.h"

namespace farbuf {

// A layout in the form that RDMA registration needs. `ranges` has the lowest and highest address used in each region.
// `selection` gives the layout's pieces as offsets into those ranges laid end to end.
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
