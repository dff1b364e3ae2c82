#include "cuda/segments.h"

#include <algorithm>
#include <list>
#include <random>

namespace farbuf::cuda {
namespace {

// Owns a virtual address range and its mappings. Destroy it with the device's context current.
struct Reservation {
  explicit Reservation(Segments all) : mapped{std::move(all), make_secret(), 0} {
    for (const Segment& segment : *mapped.segments) size += segment.size;
    check(api().reserve_addresses(&mapped.base, size, 0, 0, 0), "reserve GPU addresses");
  }
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() {
    Address at = mapped.base;
    for (const Segment& segment : *mapped.segments) {
      if (at == mapped.base + filled) break;
      api().unmap(std::exchange(at, at + segment.size), segment.size);
    }
    api().free_addresses(mapped.base, size);
  }

  void append(const Segment& segment) {
    uint64_t physical = 0;
    auto* fd = reinterpret_cast<void*>(static_cast<intptr_t>(segment.file.get()));
    check(api().import_physical(&physical, fd, kHandleFileDescriptor), "import a segment of GPU memory");
    Result result = api().map(mapped.base + filled, segment.size, 0, physical, 0);
    api().release_physical(physical);  // the mapping holds its own reference
    check(result, "map a segment of GPU memory");
    filled += segment.size;
  }

  bool holds(Address address) const { return address - mapped.base < size; }

  MappedSegments mapped;
  uint64_t size = 0;
  uint64_t filled = 0;
};

std::mutex mutex;
auto& reservations = *new std::list<Reservation>;

// cuCtxEnablePeerAccess does not cover memory from the virtual memory API, so each GPU is granted access explicitly.
void grant_access(const Reservation& reservation, Device& owner) {
  const auto& devices = Device::all();
  for (size_t ordinal = 0; ordinal < devices.size(); ordinal++) {
    Access access{kLocationDevice, static_cast<int>(ordinal), kAccessReadWrite};
    Result result = api().set_access(reservation.mapped.base, reservation.size, &access, 1);
    if (devices[ordinal] == &owner) check(result, "give " + owner.info().kind + " access to mapped segments");
  }
}

}  // namespace

Secret make_secret() {
  std::random_device random;
  return {random(), random(), random(), random()};
}

Address map_segments(Device& device, Segments segments, uint64_t offset, uint64_t size) {
  Device::Current current(device);
  std::list<Reservation> made;
  Reservation& reservation = made.emplace_back(segments);
  if (offset >= reservation.size || size > reservation.size - offset) {
    throw Error(Code::OutOfRange, std::to_string(size) + " bytes at offset " + std::to_string(offset) +
                                      " do not fit in segments of " + std::to_string(reservation.size));
  }
  for (const Segment& segment : *segments) reservation.append(segment);
  grant_access(reservation, device);
  std::lock_guard lock(mutex);
  reservations.splice(reservations.end(), made);
  return reservation.mapped.base + offset;
}

bool unmap_segments(Device& device, Address address) {
  Device::Current current(device);
  std::list<Reservation> taken;
  std::lock_guard lock(mutex);
  auto found = std::ranges::find_if(reservations, [&](auto& each) { return each.holds(address); });
  if (found != reservations.end()) taken.splice(taken.end(), reservations, found);
  return !taken.empty();
}

std::optional<MappedSegments> find_segments(Address address) {
  std::lock_guard lock(mutex);
  auto found = std::ranges::find_if(reservations, [&](auto& each) { return each.holds(address); });
  return found == reservations.end() ? std::nullopt : std::optional(found->mapped);
}

Segments find_segments(const Secret& secret) {
  std::lock_guard lock(mutex);
  auto found = std::ranges::find_if(reservations, [&](auto& each) { return each.mapped.secret == secret; });
  return found == reservations.end() ? nullptr : found->mapped.segments;
}

}  // namespace farbuf::cuda
