#pragma once

#include <mutex>

#include "base/clock.h"

namespace farbuf {

enum class Coder { Cpu, Device };

// Decides whether compression makes one link faster, by comparing the sending time saved with the cost of encoding.
// That cost includes the CPU time that encoding takes away from the rest of the copy.
class CompressionPolicy {
 public:
  struct LinkShape {
    bool is_loopback;
    unsigned lanes, cores;
  };

  // Until there are measurements, a loopback link is assumed to be fast, and any other link slow.
  explicit CompressionPolicy(LinkShape link = {true, 1, 1}) { assume(link); }
  void assume(LinkShape link);

  // Whether compressing typical floats would speed up this link. Briefly false after some data has failed to shrink.
  bool is_worth_trying(Coder coder, Clock::time_point now);

  // Whether compressing the last slice was worthwhile. If so, the next is compressed without sampling it first.
  bool is_paying();

  // Records the fraction of a slice that compression saved, or would save. Returns whether that saving is worthwhile.
  bool note_saving(Coder coder, double saving, Clock::time_point now);

  void note_encoded(Coder coder, uint64_t length, Clock::duration time);

  // Records how long an uncompressed slice took to stage from its device. Encoding on the device replaces that step.
  void note_staged(uint64_t length, Clock::duration time);

  // Records how long one lane took to send this many bytes, encoded or not.
  void note_sent(uint64_t wire_bytes, Clock::duration time);

 private:
  // A moving average of time per byte, over the last few tens of megabytes.
  struct Cost {
    double seconds, bytes;

    void add(double seconds_per_byte, double more_bytes);
    double per_byte() const { return seconds / bytes; }
  };

  bool pays(Coder coder, double saving) const;

  std::mutex mutex_;
  Cost sending_{}, encoding_[2]{}, staging_{};
  // Multiplies the CPU's encoding time, to account for the encoder competing with the sockets for cores.
  double crowding_ = 1;
  bool is_paying_ = false;
  Clock::time_point next_try_{};
};

}  // namespace farbuf
