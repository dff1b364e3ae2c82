// Compiles only if native/cuda/api.h agrees with NVIDIA's header.
#include <cuda.h>

#include <string_view>
#include <type_traits>

#include "cuda/driver.h"

namespace farbuf::cuda {

template <typename Ours, typename Theirs>
constexpr bool passed_alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using A = std::remove_pointer_t<Ours>;
    using B = std::remove_pointer_t<Theirs>;
    constexpr bool sized = requires { sizeof(A); };
    if constexpr (sized) return passed_alike<A, B>();
    return sized == requires { sizeof(B); };
  } else {
    return sizeof(Ours) == sizeof(Theirs) && std::is_class_v<Ours> == std::is_class_v<Theirs> &&
           std::is_pointer_v<Ours> == std::is_pointer_v<Theirs>;
  }
}

template <typename... Ours, typename... Theirs>
constexpr bool called_alike(Result (*)(Ours...), CUresult (*)(Theirs...)) {
  return (passed_alike<Ours, Theirs>() && ...);
}

#define TEXT(expanded) std::string_view(#expanded)
#define SAME_VALUE(ours, theirs, value) static_assert(ours == theirs, #theirs);
#define SAME_FUNCTION(ours, theirs, symbol, parameters) \
  static_assert(TEXT(theirs) == #symbol, #theirs);      \
  static_assert(called_alike(decltype(Api::ours){}, theirs), #theirs);

FARBUF_CUDA_CONSTANTS(SAME_VALUE)
FARBUF_CUDA_FUNCTIONS(SAME_FUNCTION)
FARBUF_CUDA_OPTIONAL_FUNCTIONS(SAME_FUNCTION)

}  // namespace farbuf::cuda
