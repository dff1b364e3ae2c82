// Makes a Linux process obey XNU's limits on shared memory and I/O sizes (bsd/kern/posix_shm.c, sys_generic.c). When
// preloaded, this library also makes the process load the engine's macOS build. Child processes inherit both effects.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cerrno>
#include <climits>
#include <cstring>
#include <filesystem>

#include "stand_in.h"

namespace {

constexpr size_t kLongestName = 31;
constexpr rlim_t kUsualOpenFiles = 256;
// No other file has this mode, so it marks shared memory that has no size yet.
constexpr mode_t kUnsized = 0501;

bool is_shared_memory(int file) { return ::fcntl(file, F_GET_SEALS) > F_SEAL_SEAL; }

bool refuses(int file, size_t bytes) {
  int before = errno, why = bytes > INT_MAX ? EINVAL : is_shared_memory(file) ? ENXIO : 0;
  errno = why ? why : before;
  return why;
}

const char* own_path() {
  Dl_info self{};
  ::dladdr(reinterpret_cast<void*>(own_path), &self);
  return self.dli_fname;
}

// Lowers the soft limit on open files to macOS's default. A program may raise it again, as Node does.
__attribute__((constructor)) void limit_open_files() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::min(limit.rlim_cur, kUsualOpenFiles);
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

// Backs farbuf's shared memory with memfds, so that a process without this library can still map it.
EXPORT int shm_open(const char* name, int flags, mode_t mode) {
  if (std::strlen(name) > kLongestName) return errno = ENAMETOOLONG, -1;
  if (!std::string_view(name).starts_with("/farbuf")) return REAL(shm_open)(name, flags, mode);
  int file = ::memfd_create("farbuf", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (file >= 0) ::fchmod(file, kUnsized);
  return file;
}

EXPORT int ftruncate(int file, off_t size) noexcept {
  if (is_shared_memory(file)) return errno = EINVAL, -1;  // XNU sizes shared memory only once
  if (REAL(ftruncate)(file, size) != 0) return -1;
  struct stat info{};
  if (::fstat(file, &info) != 0 || info.st_nlink > 0 || (info.st_mode & 0777) != kUnsized) return 0;
  ::fchmod(file, 0600);
  return ::fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK);
}

EXPORT void* mmap(void* address, size_t length, int protection, int flags, int file, off_t offset) noexcept {
  if (file >= 0 && !(flags & MAP_SHARED) && is_shared_memory(file)) return errno = EINVAL, MAP_FAILED;
  return reinterpret_cast<void*>(::syscall(SYS_mmap, address, length, protection, flags, file, offset));
}

EXPORT ssize_t read(int file, void* to, size_t bytes) {
  return refuses(file, bytes) ? -1 : REAL(read)(file, to, bytes);
}

EXPORT ssize_t write(int file, const void* from, size_t bytes) {
  return refuses(file, bytes) ? -1 : REAL(write)(file, from, bytes);
}

EXPORT ssize_t pread(int file, void* to, size_t bytes, off_t at) {
  return refuses(file, bytes) ? -1 : REAL(pread)(file, to, bytes, at);
}

EXPORT ssize_t pwrite(int file, const void* from, size_t bytes, off_t at) {
  return refuses(file, bytes) ? -1 : REAL(pwrite)(file, from, bytes, at);
}

EXPORT ssize_t readv(int file, const iovec* to, int count) {
  return refuses(file, apple::total(to, count)) ? -1 : REAL(readv)(file, to, count);
}

EXPORT ssize_t writev(int file, const iovec* from, int count) {
  return refuses(file, apple::total(from, count)) ? -1 : REAL(writev)(file, from, count);
}

EXPORT int ftruncate64(int, off64_t) noexcept __attribute__((alias("ftruncate")));
EXPORT void* mmap64(void*, size_t, int, int, int, off64_t) noexcept __attribute__((alias("mmap")));
EXPORT ssize_t pread64(int, void*, size_t, off64_t) __attribute__((alias("pread")));
EXPORT ssize_t pwrite64(int, const void*, size_t, off64_t) __attribute__((alias("pwrite")));

// Redirects engine.node to its macOS build. The real dlopen searches its caller's run path, so it must see the original
// caller and not this library. The O2 attribute achieves that by making the call below a tail call.
EXPORT __attribute__((optimize("O2"))) void* dlopen(const char* path, int flags) noexcept {
  static const auto* const folder = new std::filesystem::path(std::filesystem::path(own_path()).parent_path());
  static const auto* const ours = new std::string(*folder / "engine.node");
  static const auto* const usual = new std::string((*folder / "../../Release/engine.node").lexically_normal());
  return REAL(dlopen)(path && *usual == path ? ours->c_str() : path, flags);
}

// Adds this library to a child's LD_PRELOAD. Node calls execvp after fork, with the child's `environ` already set.
EXPORT int execvp(const char* program, char* const* arguments) noexcept {
  std::string preloaded = apple::text_setting("LD_PRELOAD");
  if (preloaded.find(own_path()) == std::string::npos)
    ::setenv("LD_PRELOAD", (preloaded + " " + own_path()).c_str(), 1);
  return ::execvpe(program, arguments, environ);
}
