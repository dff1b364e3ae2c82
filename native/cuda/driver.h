#pragma once

#include <string>
#include <string_view>

#include "base/error.h"
#include "cuda/api.h"

namespace farbuf::cuda {

// Opens libcuda.so.1 on first use. Throws if it is absent or too old.
const Api& api();

// Describes a result, such as "out of memory (CUDA_ERROR_OUT_OF_MEMORY)".
std::string describe(Result result);

// Throws "cannot <action>: <cause>" unless the call succeeded.
void check(Result result, std::string_view action);

}  // namespace farbuf::cuda
