#pragma once

#include <map>

#include "base/bytes.h"
#include "engine/memory.h"

namespace farbuf {

// A peer's region that this process may map. It is mapped on demand.
class Borrowed {
 public:
  // `receipt` is released when the region's last mapping ends. Its deleter then notifies the peer.
  Borrowed(uint64_t offset, uint64_t size, const Bytes& handle, Descriptor file, std::shared_ptr<void> receipt);

  bool is_held_by(const Memory& memory) const;

  // Returns a cached read-only mapping to copy from.
  RegionPtr source(const std::shared_ptr<Memory>& opener);

  // Returns a new mapping for the user's program. Unless `writable`, it is copy-on-write.
  RegionPtr alias(const std::shared_ptr<Memory>& opener, bool writable) const;

 private:
  RegionPtr open(const std::shared_ptr<Memory>& opener, int protection, int flags) const;

  uint64_t offset_, size_;
  farbuf_handle handle_{};
  Descriptor file_;
  std::shared_ptr<void> receipt_;
  std::map<Memory*, RegionPtr> sources_;
};

}  // namespace farbuf
