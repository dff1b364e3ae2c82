#include "payload/policy.h"

#include <algorithm>

namespace farbuf {
namespace {

constexpr double kRememberedBytes = 32 << 20, kAssumedBytes = 2 << 20;

// The typical fraction of bytes saved on bf16 weights and KV caches.
constexpr double kUsualSaving = 0.3;
// A slice that shrinks by less than this fraction is sent uncompressed.
constexpr double kLeastSaving = 1.0 / 32;
// The typical encoding time in seconds per byte, indexed by Coder.
constexpr double kUsualEncoding[] = {1 / 4e9, 1 / 25e9};

// The cost of encoding on a device is the encoding time minus the staging time that encoding saves. That cost is never
// counted as less than this fraction of the encoding time.
constexpr double kLeastShare = 0.125;

// Caps a measured encoding time at this multiple of the mean. A GPU's first slice is slow, as its kernels must compile.
constexpr double kMostSlowdown = 8;

// How often incompressible data is sampled again. A sample takes tens of microseconds, so this costs under 1%.
constexpr Milliseconds kSampleEvery{10};

size_t index_of(Coder coder) { return static_cast<size_t>(coder); }

double seconds_per_byte(Clock::duration time, uint64_t bytes) {
  return std::chrono::duration<double>(time).count() / static_cast<double>(bytes);
}

}  // namespace

void CompressionPolicy::Cost::add(double seconds_per_byte, double more_bytes) {
  double kept = std::min(1.0, kRememberedBytes / (bytes + more_bytes));
  seconds = (seconds + seconds_per_byte * more_bytes) * kept;
  bytes = (bytes + more_bytes) * kept;
}

void CompressionPolicy::assume(LinkShape link) {
  // Assume that the codec gets half the cores, and that the sockets and the program use the rest. On loopback, the
  // encoder must share that half with the decoder.
  crowding_ = std::max(1.0, 2.0 * link.lanes / link.cores) * (link.is_loopback ? 2 : 1);
  for (size_t coder = 0; coder < 2; coder++) encoding_[coder] = {kUsualEncoding[coder] * kAssumedBytes, kAssumedBytes};
  double break_even = encoding_[index_of(Coder::Cpu)].seconds * crowding_ / kUsualSaving;
  staging_ = {0, kAssumedBytes};
  sending_ = {link.is_loopback ? 0 : 4 * break_even, kAssumedBytes};
}

bool CompressionPolicy::pays(Coder coder, double saving) const {
  double encoding = encoding_[index_of(coder)].per_byte();
  double cost =
      coder == Coder::Cpu ? encoding * crowding_ : std::max(encoding - staging_.per_byte(), kLeastShare * encoding);
  return saving >= kLeastSaving && saving * sending_.per_byte() > cost;
}

bool CompressionPolicy::is_worth_trying(Coder coder, Clock::time_point now) {
  std::lock_guard lock(mutex_);
  return now >= next_try_ && pays(coder, kUsualSaving);
}

bool CompressionPolicy::is_paying() {
  std::lock_guard lock(mutex_);
  return is_paying_;
}

bool CompressionPolicy::note_saving(Coder coder, double saving, Clock::time_point now) {
  std::lock_guard lock(mutex_);
  is_paying_ = pays(coder, saving);
  next_try_ = is_paying_ ? Clock::time_point() : now + kSampleEvery;
  return is_paying_;
}

void CompressionPolicy::note_encoded(Coder coder, uint64_t length, Clock::duration time) {
  std::lock_guard lock(mutex_);
  Cost& cost = encoding_[index_of(coder)];
  cost.add(std::min(seconds_per_byte(time, length), kMostSlowdown * cost.per_byte()), static_cast<double>(length));
}

void CompressionPolicy::note_staged(uint64_t length, Clock::duration time) {
  std::lock_guard lock(mutex_);
  staging_.add(seconds_per_byte(time, length), static_cast<double>(length));
}

void CompressionPolicy::note_sent(uint64_t wire_bytes, Clock::duration time) {
  std::lock_guard lock(mutex_);
  auto bytes = static_cast<double>(wire_bytes);
  sending_.add(seconds_per_byte(time, wire_bytes), bytes);
  // Move the estimated encoding cost towards its usual value. The cost is measured only while compressing, so one slow
  // period could otherwise keep compression off for ever.
  for (size_t coder = 0; coder < 2; coder++) encoding_[coder].add(kUsualEncoding[coder], bytes / 32);
}

}  // namespace farbuf
