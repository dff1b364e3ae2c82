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

  // The shared memory file behind the region, if any. The region starts at its first byte, or at `arena_offset`.
  Descriptor file{};

  // A token that links hold while their peer maps the region. The memory may be reused once all have released it.
  std::shared_ptr<void> loan{};

  // Keeps a peer's memory mapped.
  std::shared_ptr<void> mapping{};

  // The region's offset in `file`, set if the file is an arena whose parts the provider reuses.
  std::optional<uint64_t> arena_offset{};

  // How another process of this host can map the region. Each value also allows what the values before it allow.
  enum class Mappable : uint8_t { No, ByHandle, ByFile } mappable = Mappable::No;
  bool read_only = false;

  bool retired = false;  // guarded by the registry
};

using RegionPtr = std::shared_ptr<Region>;

}  // namespace farbuf
