#pragma once

#include <algorithm>

#include "base/lending_pool.h"
#include "base/mapping.h"
#include "engine/job.h"
#include "engine/limits.h"
#include "engine/memory.h"

namespace farbuf {

// Pins a single host buffer, once for each device that uses the buffer. The destructor undoes every pin.
class Pins {
 public:
  Pins(void* host, size_t size) : host_(host), size_(size) {}
  Pins(const Pins&) = delete;
  ~Pins() {
    for (const auto& table : pinned_) {
      if (table.unpin) table.unpin(table.self, host_);
    }
  }

  void pin_for(const Memory& memory) {
    const farbuf_memory* table = memory.table();
    if (!table || !table->pin) return;
    if (std::ranges::any_of(pinned_, [&](auto& done) { return done.self == table->self && done.pin == table->pin; }))
      return;
    call_table(Code::Device, *table, table->pin, host_, size_);
    pinned_.push_back(*table);
  }

 private:
  void* host_;
  size_t size_;
  std::vector<farbuf_memory> pinned_;
};

// A host buffer for staging copies to and from a device.
class StagingBuffer {
 public:
  void pin_for(const Memory& memory) { pins_.pin_for(memory); }
  uint8_t* data() const { return pages_.data(); }

 private:
  Mapping pages_{FARBUF_STAGING_BYTES};
  Pins pins_{pages_.data(), FARBUF_STAGING_BYTES};
};

class StagingPool {
 public:
  using Loan = LendingPool<StagingBuffer>::Loan;

  Loan borrow_for(const Memory& memory) {
    Loan buffer = buffers_.borrow();
    buffer->pin_for(memory);
    return buffer;
  }

  // Waits for a buffer. Do not call it inside Job::touch(): a fence waits for touch(), so it would be delayed too.
  // Returns false if the job has finished. If no buffer can be made, fails the job and returns false.
  bool borrow_for(Job& job, Loan& buffer) {
    if (job.finished()) return false;
    Status status = attempt([&] { buffer = borrow_for(job.layout().memory()); });
    if (!status.ok()) job.finish(status);
    return status.ok();
  }

 private:
  LendingPool<StagingBuffer> buffers_{limits::kStagingBuffers};
};

}  // namespace farbuf
