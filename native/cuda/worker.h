#pragma once

#include <span>

#include "cuda/piece_table.h"

namespace farbuf::cuda {

class Device;

// A CUDA stream and its buffers, used by one thread at a time with the device's context current. Methods queue work and
// `finish` waits for it. Workers last as long as the process, so they free nothing.
class Worker {
 public:
  explicit Worker(Device& device);

  void zero(Address address, uint64_t size);
  void read(farbuf_span from, uint8_t* host);
  void write(farbuf_span to, const uint8_t* host);
  void copy(farbuf_span from, farbuf_span to);
  void checksum(farbuf_span span, uint32_t* sums);
  Result finish();

  // Unlike the methods above, these two are synchronous. farbuf.h describes their arguments.
  size_t encode(farbuf_span from, uint8_t* pinned, size_t room);
  void decode(farbuf_span to, std::span<const uint8_t> encoded);

 private:
  void copy_contiguous(Address from, Address to, uint64_t length);
  Address staging();
  PieceTable empty_table();
  void launch(FunctionHandle kernel, const PieceTable& table, uint64_t threads, void* arguments);
  void launch(FunctionHandle kernel, uint64_t threads, void* arguments);

  Device& device_;
  StreamHandle stream_ = nullptr;
  EventHandle copied_ = nullptr;
  // These buffers are allocated on first use, since contiguous copies need none of them.
  Address staging_ = 0;
  Address device_table_ = 0;
  void* host_table_ = nullptr;
  bool table_in_use_ = false;
};

}  // namespace farbuf::cuda
