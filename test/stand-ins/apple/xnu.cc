// XNU's rule for shared memory, applied to Linux's: it can be mapped only with MAP_SHARED.
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cerrno>

#include "stand_in.h"

EXPORT void* mmap(void* address, size_t length, int protection, int flags, int file, off_t offset) noexcept {
  bool shared_memory = file >= 0 && ::fcntl(file, F_GET_SEALS) > F_SEAL_SEAL;
  if (shared_memory && !(flags & MAP_SHARED)) return errno = EINVAL, MAP_FAILED;
  return reinterpret_cast<void*>(::syscall(SYS_mmap, address, length, protection, flags, file, offset));
}

EXPORT void* mmap64(void* address, size_t length, int protection, int flags, int file, off64_t offset) noexcept {
  return mmap(address, length, protection, flags, file, offset);
}
