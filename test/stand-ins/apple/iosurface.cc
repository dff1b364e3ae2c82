// Stand-ins for CoreFoundation and IOSurface. To expose bugs, a new surface holds garbage, and is placed across an
// address that is a multiple of 4 GiB.
#include <sys/mman.h>

#include <cstring>

#include "frameworks.h"

namespace apple {
namespace {

constexpr U kPage = 16 << 10;
const Methods kNone;

struct Number : Object {
  explicit Number(int64_t given) : Object("CFNumber", kNone), value(given) {}
  int64_t value;
};

struct Dictionary : Object {
  Dictionary() : Object("CFDictionary", kNone) {}
  std::map<std::string, U> values;
};

struct Surface : Object {
  Surface(U bytes, U row) : Object("IOSurface", kNone), size(bytes), bytes_per_row(row) {
    U mapped = (size + kPage - 1) / kPage * kPage;
    reserved = k4GiB + 2 * mapped;
    reservation = ::mmap(nullptr, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
    if (reservation == MAP_FAILED) die("no address space is left for a surface");
    U boundary = (reinterpret_cast<U>(reservation) + mapped + k4GiB - 1) / k4GiB * k4GiB;
    base = reinterpret_cast<void*>(boundary - std::min(mapped / 2 / kPage * kPage, 16 * kPage));
    ::mprotect(base, mapped, PROT_READ | PROT_WRITE);
    std::memset(base, 0xa5, std::min<U>(mapped, 1 << 20));
  }
  ~Surface() override {
    if (locks) die("a surface was released while locked");
    ::munmap(reservation, reserved);
  }

  static inline std::atomic<uint32_t> last_id = 0;
  U size, bytes_per_row, reserved;
  void *reservation, *base;
  uint32_t id = ++last_id;
  int locks = 0;
};

}  // namespace

#define KEY(name) EXPORT const void* const kIOSurface##name = #name
KEY(AllocSize);
KEY(Width);
KEY(Height);
KEY(BytesPerElement);
KEY(PixelFormat);
EXPORT const U kCFTypeDictionaryKeyCallBacks[6] = {};
EXPORT const U kCFTypeDictionaryValueCallBacks[5] = {};

EXPORT Object* CFNumberCreate(const void*, long type, const int64_t* value) {
  if (type != 4) die("only 64-bit numbers are known here");
  return new Number(*value);
}

EXPORT Object* CFDictionaryCreate(const void*, const char** keys, const void** values, long count, const void* for_keys,
                                  const void* for_values) {
  if (for_keys != kCFTypeDictionaryKeyCallBacks || for_values != kCFTypeDictionaryValueCallBacks) {
    die("a dictionary was given the wrong callbacks");
  }
  auto* dictionary = new Dictionary;
  for (long i = 0; i < count; i++) dictionary->values[keys[i]] = as<Number>(values[i])->value;
  return dictionary;
}

EXPORT void CFRelease(Object* object) { release(object); }

EXPORT Object* IOSurfaceCreate(const void* properties) {
  auto values = as<Dictionary>(properties)->values;
  U row = (values["Width"] * values["BytesPerElement"] + 127) / 128 * 128;
  U size = row ? row * values["Height"] : values["AllocSize"];
  return size == 0 || size > setting("FAKE_IOSURFACE_LARGEST", 1 << 30) ? nullptr : new Surface(size, row ? row : size);
}

EXPORT int IOSurfaceLock(const void* surface, uint32_t, uint32_t*) { return as<Surface>(surface)->locks++, 0; }
EXPORT int IOSurfaceUnlock(const void* surface, uint32_t, uint32_t*) { return as<Surface>(surface)->locks--, 0; }
EXPORT void* IOSurfaceGetBaseAddress(const void* surface) { return as<Surface>(surface)->base; }
EXPORT size_t IOSurfaceGetAllocSize(const void* surface) { return as<Surface>(surface)->size; }
EXPORT size_t IOSurfaceGetBytesPerRow(const void* surface) { return as<Surface>(surface)->bytes_per_row; }
EXPORT uint32_t IOSurfaceGetID(const void* surface) { return as<Surface>(surface)->id; }

}  // namespace apple
