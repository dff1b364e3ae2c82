#include "metal/surface.h"

#include <vector>

#include "metal/objc.h"

namespace farbuf::metal {
namespace {

using Ref = const void*;
constexpr long kNumberInt64 = 4;

struct Api {
  Library core = framework("CoreFoundation"), surfaces = framework("IOSurface");
  Ref (*number)(Ref, long, const void*) = core["CFNumberCreate"];
  Ref (*dictionary)(Ref, Ref*, Ref*, long, const void*, const void*) = core["CFDictionaryCreate"];
  const void* key_callbacks = core["kCFTypeDictionaryKeyCallBacks"];
  const void* value_callbacks = core["kCFTypeDictionaryValueCallBacks"];
  void (*release)(Ref) = core["CFRelease"];
  Ref (*create)(Ref) = surfaces["IOSurfaceCreate"];
  int (*lock)(Ref, uint32_t, uint32_t*) = surfaces["IOSurfaceLock"];
  int (*unlock)(Ref, uint32_t, uint32_t*) = surfaces["IOSurfaceUnlock"];
  void* (*base)(Ref) = surfaces["IOSurfaceGetBaseAddress"];
  size_t (*size)(Ref) = surfaces["IOSurfaceGetAllocSize"];
  size_t (*bytes_per_row)(Ref) = surfaces["IOSurfaceGetBytesPerRow"];
  uint32_t (*id)(Ref) = surfaces["IOSurfaceGetID"];
};

const Api& api() { return loaded<Api>(); }

std::shared_ptr<const void> own(Ref created) {
  if (!created) throw Error(Code::OutOfMemory, "macOS refused to make an IOSurface of this size and shape");
  return {created, api().release};
}

}  // namespace

Surface::Surface(const Properties& properties) {
  std::vector<std::shared_ptr<const void>> numbers;
  std::vector<Ref> keys, values;
  for (const auto& [name, value] : properties) {
    const Ref* key = api().surfaces[name.c_str()];
    keys.push_back(*key);
    values.push_back(numbers.emplace_back(own(api().number(nullptr, kNumberInt64, &value))).get());
  }
  auto dictionary = own(api().dictionary(nullptr, keys.data(), values.data(), static_cast<long>(keys.size()),
                                         api().key_callbacks, api().value_callbacks));
  surface_ = own(api().create(dictionary.get()));

  // Lock only once, to get the address: locking is slow, and unified memory has no second copy to synchronize.
  if (api().lock(surface_.get(), 0, nullptr) != 0) throw Error(Code::Device, "cannot lock a new IOSurface");
  address_ = reinterpret_cast<uint64_t>(api().base(surface_.get()));
  api().unlock(surface_.get(), 0, nullptr);
  if (!address_) throw Error(Code::Device, "a new IOSurface has no address");
}

uint64_t Surface::size() const { return api().size(surface_.get()); }
uint64_t Surface::bytes_per_row() const { return api().bytes_per_row(surface_.get()); }
uint32_t Surface::id() const { return api().id(surface_.get()); }

}  // namespace farbuf::metal
