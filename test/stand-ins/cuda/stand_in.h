// A libcuda.so.1 with no GPU behind it, as strict as the driver's documentation allows. index.js lists its settings.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "base/error.h"
#include "cuda/api.h"

#pragma GCC visibility push(default)
namespace farbuf::cuda {
extern "C" {
#define DECLARE(ours, theirs, symbol, parameters) Result symbol parameters;
FARBUF_CUDA_FUNCTIONS(DECLARE)
FARBUF_CUDA_OPTIONAL_FUNCTIONS(DECLARE)
#undef DECLARE
}
}  // namespace farbuf::cuda
#pragma GCC visibility pop

namespace farbuf::cuda {

constexpr Result kNotInitialized = 3, kInvalidDevice = 101, kInvalidImage = 200, kInvalidContext = 201,
                 kPeerAccessUnsupported = 217, kInvalidPtx = 218, kInvalidHandle = 400, kNotReady = 600,
                 kIllegalAddress = 700, kHostMemoryNotRegistered = 713, kMisalignedAddress = 716, kNotSupported = 801;

constexpr int kMostDevices = 8;

struct Failure {
  Result result;
};

inline void require(bool condition, Result otherwise) {
  if (!condition) throw Failure{otherwise};
}

template <typename Body>
Result entry(Body&& body) {
  try {
    body();
    return kSuccess;
  } catch (const Failure& failure) {
    return failure.result;
  }
}

uint64_t setting(const char* name, uint64_t otherwise);
void trace(const std::string& line);

// The device whose context is current. Fails if there is none, or if a kernel has faulted in it.
int current_device();
void fail_context(int device, Result fault);
bool peer_access_possible();
bool peer_access_enabled(int device, int peer);

// A range of the unified address space.
struct Range {
  enum class Sort { Allocated, Imported, Pinned, Reserved, External };

  ~Range();
  bool holds(Address at, uint64_t bytes) const { return at - address < size && bytes <= size - (at - address); }
  uint8_t* contents_at(Address at) const { return contents + (at - address); }

  Sort sort;
  int device;
  Address address;
  uint64_t size;
  uint8_t* contents;  // where the stand-in itself reads and writes
  int fd = -1;
};

uint64_t device_capacity();

// The range that holds all of the bytes, or null.
std::shared_ptr<Range> find_range(Address address, uint64_t bytes);

void add_range(std::shared_ptr<Range> range);
std::shared_ptr<Range> take_range(Address address, Range::Sort sort, Result otherwise);

// Returns the start and size of the physical allocation mapped at an address in a reserved range.
std::pair<Address, uint64_t> mapping_at(Address address);

// Returns the address of a surface's element. Throws if the coordinates are outside the surface.
uint8_t* surface_element(uint64_t surface, size_t bytes, size_t x_in_bytes, size_t y);

// Queues work on a stream. The work does not run until a call waits for the stream or for one of its events.
void enqueue(StreamHandle stream, std::function<void()> work);

}  // namespace farbuf::cuda
