#pragma once

#include <atomic>
#include <mutex>

#include "base/bytes.h"
#include "base/clock.h"
#include "engine/job.h"

namespace farbuf {

// Encodes the slices that one link sends, for as long as that makes them arrive sooner.
class Compressor {
 public:
  // Loopback is taken to be fast until it proves slow, and any other link the other way round.
  void assume(bool is_loopback);

  bool wants(Compression mode);

  // Appends the encoded slice to `out`, or returns false if it does not shrink. `staged` has the slice's bytes if the
  // CPU cannot reach the layout.
  bool encode(const Layout& layout, uint64_t position, uint64_t length, const uint8_t* staged, Bytes& out);

  // Records how long one lane took to send a slice that was `length` bytes before any encoding.
  void note_sent(uint64_t length, Clock::duration time);

 private:
  // A mean that follows the last few tens of megabytes.
  struct Cost {
    double seconds, bytes;

    void add(double more_seconds, double more_bytes);
    double per_byte() const { return seconds / bytes; }
  };

  std::mutex mutex_;
  bool is_on_ = false, is_loopback_ = true;
  Cost sending_{}, encoding_{};
  // After a slice that did not shrink, ever more slices go by without a try.
  unsigned skips_left_ = 0, skips_ = 0;
};

// Decodes a slice into a layout that the CPU reaches, or else into `staging`.
void decode_slice(std::span<const uint8_t> encoded, const Layout& layout, uint64_t position, uint64_t length,
                  uint8_t* staging);

}  // namespace farbuf
