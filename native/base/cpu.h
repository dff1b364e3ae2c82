#pragma once

namespace farbuf {

// Whether the CPU has AVX2. On arm64 the baseline vectors are the widest that farbuf uses.
inline bool has_wide_vectors() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx2");
#else
  return false;
#endif
}

}  // namespace farbuf
