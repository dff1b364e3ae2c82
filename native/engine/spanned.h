#pragma once

#include "engine/layout.h"

namespace farbuf {

// A layout as a one-sided transport needs it: the range that it spans in each region, and a selection that picks its
// pieces from those ranges laid end to end.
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
