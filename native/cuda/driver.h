#pragma once

#include <string>
#include <string_view>

#include "base/library.h"
#include "cuda/api.h"

namespace farbuf::cuda {

struct Api {
  Library library{"libcuda.so.1"};
#define REQUIRED(ours, theirs, symbol, parameters) Result(*ours) parameters = library[#symbol];
#define OPTIONAL(ours, theirs, symbol, parameters) Result(*ours) parameters = library.optional(#symbol);
  FARBUF_CUDA_FUNCTIONS(REQUIRED)
  FARBUF_CUDA_OPTIONAL_FUNCTIONS(OPTIONAL)
#undef REQUIRED
#undef OPTIONAL
};

inline const Api& api() { return loaded<Api>(); }

// Describes a result, such as "out of memory (CUDA_ERROR_OUT_OF_MEMORY)".
std::string describe(Result result);

// Throws "cannot <action>: <cause>" unless the call succeeded.
void check(Result result, std::string_view action);

}  // namespace farbuf::cuda
