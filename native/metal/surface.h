#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

namespace farbuf::metal {

// An IOSurface, and the address at which the CPU can access it.
class Surface {
 public:
  // Keys are the names of IOSurface's constants, such as kIOSurfaceAllocSize.
  using Properties = std::map<std::string, int64_t>;
  explicit Surface(const Properties& properties);

  uint64_t address() const { return address_; }
  uint64_t size() const;
  uint64_t bytes_per_row() const;
  uint32_t id() const;

 private:
  std::shared_ptr<const void> surface_;
  uint64_t address_;
};

}  // namespace farbuf::metal
