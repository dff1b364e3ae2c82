#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

namespace farbuf {

// The smallest and largest of some indices, and whether they count up by one.
struct IndexBounds {
  uint32_t lowest, highest;
  bool consecutive;

  static IndexBounds of(std::span<const uint32_t> indices);
};

// An immutable list of page indices. All layers of a KV cache share one table, so the indices are scanned only once.
class IndexTable {
 public:
  // Makes a table, or reuses this thread's previous table if the indices are equal, so that equal lists share memory.
  static std::shared_ptr<const IndexTable> of(std::vector<uint32_t> indices);

  explicit IndexTable(std::vector<uint32_t> indices)
      : indices_(std::move(indices)), bounds_(IndexBounds::of(indices_)) {}

  const uint32_t* data() const { return indices_.data(); }
  size_t size() const { return indices_.size(); }
  const IndexBounds& bounds() const { return bounds_; }

  // Whether no index occurs twice.
  bool distinct() const;

 private:
  std::vector<uint32_t> indices_;
  IndexBounds bounds_;
  mutable std::once_flag checked_;
  mutable bool distinct_ = false;
};

using IndexTablePtr = std::shared_ptr<const IndexTable>;

}  // namespace farbuf
