// Builds the table that tells the GPU kernel what to copy. Each run's indices are copied in bulk, not piece by piece.
#pragma once

#include <span>
#include <vector>

#include "gpunetio/kernel_arguments.h"
#include "verbs/job.h"

namespace farbuf::gpunetio {

// One run of pieces. `Runs` in core/contracts/transport.ts describes the fields.
struct Run {
  uint64_t offset, piece_size, stride, count, low, high;
};

// Iterates over the runs of one side of a copy.
class RunCursor {
 public:
  // The next part of the copy. It is the longest part that one `Side` struct (see kernel_arguments.h) can describe.
  struct Part {
    Side side;
    const uint32_t* indices;
    uint64_t length;
  };

  RunCursor(std::vector<Run> runs, std::vector<uint32_t> indices, verbs::KeyTable keys);

  bool finished() const { return run_ == runs_.size(); }
  Part front() const;
  void advance(uint64_t bytes);

 private:
  std::vector<Run> runs_;
  std::vector<uint32_t> indices_;
  verbs::KeyTable keys_;
  size_t run_ = 0, first_index_ = 0;
  uint64_t taken_ = 0;
};

struct Table {
  uint64_t segments, units;
  uint32_t segment_count;
  size_t bytes;
  // The first byte that the last segment writes. The kernel reads it back to confirm that the writes have landed.
  Window probe;
};

// Writes the kernel's table into the buffer `host`. If the buffer fills up, the table covers only part of the copy.
// Pointers in the table assume that the buffer will be uploaded to the address `device`.
Table fill_table(RunCursor& local, RunCursor& remote, std::span<uint8_t> host, uint64_t device);

}  // namespace farbuf::gpunetio
