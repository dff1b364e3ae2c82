#pragma once

#include "engine/layout.h"

namespace farbuf {

// Whether any byte belongs to more than one piece of the layout.
bool overlaps_itself(const Layout& layout);

// Whether two layouts in one address space have any byte in common.
bool overlap(const Layout& a, const Layout& b);

}  // namespace farbuf
