#pragma once

#include "engine/layout.h"

namespace farbuf {

// One kind of memory. The base class handles memory that the CPU can address; subclasses handle device memory. Calls
// are synchronous, and throw on failure.
class Memory {
 public:
  virtual ~Memory() = default;

  virtual bool cpu_reachable() const { return true; }
  virtual void read(const Layout& from, uint64_t position, uint64_t length, uint8_t* host);
  virtual void write(const Layout& to, uint64_t position, uint64_t length, const uint8_t* host);

  // Whether read() and write() accept a pointer into the given memory as their last argument. That avoids staging.
  virtual bool reaches(const Memory&) const { return false; }

  // The provider's C table, for its optional functions such as `copy` and `checksum`. Null if there is none.
  virtual const farbuf_memory* table() const { return nullptr; }
};

// Memory that is accessed through a provider's table of C functions.
class TableMemory : public Memory {
 public:
  explicit TableMemory(const farbuf_memory& table);

  bool cpu_reachable() const override { return table_.flags & FARBUF_MEMORY_CPU; }
  void read(const Layout& from, uint64_t position, uint64_t length, uint8_t* host) override;
  void write(const Layout& to, uint64_t position, uint64_t length, const uint8_t* host) override;
  const farbuf_memory* table() const override { return &table_; }

 private:
  farbuf_memory table_{};
};

// Calls one of a C table's functions. If the function fails, throws its error message with the code `on_failure`.
template <typename Table, typename Function, typename... Arguments>
void call_table(Code on_failure, const Table& table, Function function, Arguments... arguments) {
  farbuf_error error{};
  if (function(table.self, arguments..., &error) == 0) return;
  error.message[sizeof error.message - 1] = '\0';
  throw Error(on_failure, error.message);
}

inline uint8_t* pointer_to(uint64_t address) { return reinterpret_cast<uint8_t*>(address); }

}  // namespace farbuf
