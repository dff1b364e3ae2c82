// Compresses and decompresses slices of a job's data. It uses the device that holds the data if possible, or the CPU.
#pragma once

#include "base/bytes.h"
#include "engine/staging.h"
#include "payload/policy.h"

namespace farbuf {

// A compressed slice. It is in a staging buffer if a device encodes or decodes it, and otherwise on the heap.
class EncodedSlice {
 public:
  EncodedSlice() = default;
  explicit EncodedSlice(StagingPool::Loan staging) : staging_(std::move(staging)) {}
  explicit EncodedSlice(size_t capacity) : heap_(std::make_unique_for_overwrite<uint8_t[]>(capacity)) {}

  uint8_t* data() const { return staging_ ? staging_->data() : heap_.get(); }
  std::span<const uint8_t> bytes() const { return {data(), size}; }
  bool is_staged() const { return staging_ != nullptr; }

  // Moves the bytes to the heap, so that no staging buffer is tied up while waiting for a slow peer.
  void leave_staging(size_t capacity);

  size_t size = 0;

 private:
  StagingPool::Loan staging_;
  std::unique_ptr<uint8_t[]> heap_;
};

Coder coder_of(const Job& job);

class Compressor {
 public:
  // Whether to call encode() for the job's next slice.
  bool wants(const Job& job);

  // The result is empty if the slice should be sent uncompressed, or if the job has finished.
  EncodedSlice encode(StagingPool& pool, Job& job, uint64_t position, uint64_t length);

  CompressionPolicy policy;
};

// Decodes a slice into the job's memory, and returns whether it did. A malformed slice fails the job. `is_staged` says
// that `encoded` is already in a staging buffer for that memory.
bool decode_slice(StagingPool& pool, Job& job, uint64_t position, uint64_t length, std::span<const uint8_t> encoded,
                  bool is_staged = false);

}  // namespace farbuf
