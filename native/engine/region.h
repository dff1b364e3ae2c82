#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/descriptor.h"

namespace farbuf {

class Memory;

// An allocation as the engine sees it. Its provider owns the memory.
struct Region {
  std::shared_ptr<Memory> memory;
  uint64_t address = 0;
  uint64_t size = 0;
  uint64_t id = 0;

  // The shared memory file behind the region, if any. The region starts at `arena_offset` in the file, or else at 0.
  Descriptor file{};

  // A link holds this token while its peer maps the region. The memory may be reused once nothing holds the token.
  std::shared_ptr<void> loan{};

  // Set if this region is a mapping of a peer's memory. Releasing this pointer unmaps the memory.
  std::shared_ptr<void> mapping{};

  // The region's offset in `file`. Set only if the file is an arena, from which the provider allocates many regions.
  std::optional<uint64_t> arena_offset{};

  // How another process on this host can map the region. A ByFile region counts as ByHandle too.
  enum class Mappable : uint8_t { No, ByHandle, ByFile } mappable = Mappable::No;
  bool read_only = false;

  bool retired = false;  // set once the region is freed; guarded by the registry's lock
};

using RegionPtr = std::shared_ptr<Region>;

}  // namespace farbuf
