#include "cuda/driver.h"

namespace farbuf::cuda {

std::string describe(Result result) {
  const char *name = nullptr, *words = nullptr;
  if (api().error_name(result, &name) != kSuccess || api().error_string(result, &words) != kSuccess) {
    return "CUDA error " + std::to_string(result);
  }
  return std::string(words) + " (" + name + ")";
}

void check(Result result, std::string_view action) {
  if (result == kSuccess) return;
  throw Error(result == kOutOfMemory ? Code::OutOfMemory : Code::Device,
              "cannot " + std::string(action) + ": " + describe(result));
}

}  // namespace farbuf::cuda
