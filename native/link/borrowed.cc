#include "link/borrowed.h"

#include "base/mapping.h"
#include "engine/job.h"

namespace farbuf {
namespace {

// Whether the file can be mapped copy-on-write. macOS refuses this for shared memory, which alias() maps read-only.
bool can_map_privately(int file) {
  void* page = ::mmap(nullptr, 1, PROT_READ, MAP_PRIVATE, file, 0);
  if (page == MAP_FAILED) return errno != EINVAL;
  ::munmap(page, 1);
  return true;
}

}  // namespace

Borrowed::Borrowed(uint64_t offset, uint64_t size, const Bytes& handle, Descriptor file, std::shared_ptr<void> receipt)
    : offset_(offset), size_(size), file_(std::move(file)), receipt_(std::move(receipt)) {
  if (offset + size < size) throw Error(Code::Protocol, "a lent region has an impossible size");
  if (handle.size() > sizeof handle_.bytes) throw Error(Code::Protocol, "a memory handle is too long");
  handle_.length = static_cast<uint32_t>(handle.size());
  std::ranges::copy(handle, handle_.bytes);
}

bool Borrowed::is_held_by(const Memory& memory) const {
  const farbuf_memory* table = memory.table();
  return table && table->holds && table->holds(table->self, &handle_);
}

RegionPtr Borrowed::source(const std::shared_ptr<Memory>& opener) {
  RegionPtr& region = sources_[opener.get()];
  if (!region) region = open(opener, PROT_READ, MAP_SHARED);
  return region;
}

RegionPtr Borrowed::alias(const std::shared_ptr<Memory>& opener, bool writable) const {
  RegionPtr region = writable || !file_ || can_map_privately(file_.get())
                         ? open(opener, PROT_READ | PROT_WRITE, writable ? MAP_SHARED : MAP_PRIVATE | MAP_NORESERVE)
                         : open(opener, PROT_READ, MAP_SHARED);
  if (file_) {
    region->file = Descriptor::duplicate(file_.get());
    region->arena_offset = offset_;
  }
  return region;
}

RegionPtr Borrowed::open(const std::shared_ptr<Memory>& opener, int protection, int flags) const {
  auto region = std::make_shared<Region>(Region{.memory = opener, .size = size_});
  const farbuf_memory* table = opener->table();
  if (!table) {
    if (!file_)
      throw Error(Code::NoPath, "no file descriptor came with the memory; this process may have too many open");
    if (!platform::is_safe_to_map(file_.get(), offset_ + size_))
      throw Error(Code::NoPath, "the shared memory could shrink while mapped");
    auto pages = std::make_shared<Mapping>(size_, protection, flags, file_.get(), offset_);
    region->address = pages->address();
    region->mapping = when_released([pages, receipt = receipt_] {});
    return region;
  }
  call_table(Code::NoPath, *table, table->open_handle, &handle_, size_, &region->address);
  region->mapping = when_released([opener, handle = handle_, address = region->address, receipt = receipt_] {
    if (opener->table()->close_handle) opener->table()->close_handle(opener->table()->self, &handle, address);
  });
  return region;
}

}  // namespace farbuf
