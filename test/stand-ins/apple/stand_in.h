// Helpers shared by all of the stand-ins for Apple's libraries.
#pragma once

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

#define EXPORT extern "C" __attribute__((visibility("default")))

// Looks up libc's own version of a function that a stand-in overrides.
#define REAL(name)                                                                      \
  ([] {                                                                                 \
    static auto* real = reinterpret_cast<decltype(&::name)>(::dlsym(RTLD_NEXT, #name)); \
    return real;                                                                        \
  }())

namespace apple {

[[noreturn]] inline void die(const std::string& why) {
  std::fprintf(stderr, "Apple stand-in: %s\n", why.c_str());
  std::abort();
}

inline std::string text_setting(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

inline uint64_t setting(const char* name, uint64_t otherwise) {
  std::string value = text_setting(name);
  return value.empty() ? otherwise : std::stoull(value);
}

inline void trace(const std::string& line) {
  int file = ::open(text_setting("FAKE_APPLE_TRACE").c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0) return;
  ::dprintf(file, "%s\n", line.c_str());
  ::close(file);
}

inline size_t total(const iovec* vectors, int count) {
  size_t sum = 0;
  for (int i = 0; i < count; i++) sum += vectors[i].iov_len;
  return sum;
}

constexpr uint64_t k4GiB = uint64_t{1} << 32;

}  // namespace apple
