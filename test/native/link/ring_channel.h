// The old name of RingPipe, which the frozen checks in test/compatibility/binary.h use.
#pragma once

#include "link/ring_pipe.h"

namespace farbuf {
using RingChannel = RingPipe;
}
