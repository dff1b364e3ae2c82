// The timed loops of `farbuf bench --perftest`. Times are in seconds since the loop started.
#pragma once

#include "verbs/job.h"
#include "verbs/rail.h"

namespace farbuf::verbs {

struct Workload {
  bool writes;
  uint32_t size;
  // The total number of messages, or 0 to run for `seconds`.
  uint64_t messages;
  double seconds;
  // How many messages to keep in flight on each rail.
  unsigned depth;
};

struct Timings {
  uint64_t messages = 0;
  double seconds = 0;
  // When each message was posted and completed. Empty if there were too many messages to record.
  std::vector<double> posted, completed;
};

// Sends through a Pump, as copies do. Rail N uses rail_keys[N].
Timings measure_bandwidth(std::vector<std::shared_ptr<Rail>> rails, const std::vector<RailKeys>& rail_keys,
                          const Workload& work);

// Ping-pong: each end spins until the last byte of `inbox` equals the message number modulo 256, then replies.
Timings measure_latency(Rail& rail, const RailKeys& keys, const volatile uint8_t* inbox, bool starts,
                        const Workload& work);

}  // namespace farbuf::verbs
