// GCC's coverage instrumentation calls __sanitizer_cov_trace_pc, which libFuzzer does not support. The linker redirects
// the call here, to set a counter that libFuzzer reads. The fuzzer can then use the same GCC build as the engine tests.
#include <cstdint>

constexpr uintptr_t kCounters = 1 << 16;

[[gnu::section("__libfuzzer_extra_counters"), gnu::used, gnu::aligned(64)]] static uint8_t counters[kCounters];

extern "C" void __wrap___sanitizer_cov_trace_pc() {
  auto caller = reinterpret_cast<uintptr_t>(__builtin_return_address(0));
  counters[(caller >> 2) % kCounters] = 1;
}
