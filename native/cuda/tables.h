// The C tables through which the engine reaches CUDA memory. They last as long as the process.
#pragma once

#include "cuda/device.h"

namespace farbuf::cuda {

const farbuf_memory& device_table(size_t ordinal);

// The table for host memory that has been pinned with `Device::pin`.
const farbuf_memory& pinned_host_table();

}  // namespace farbuf::cuda
