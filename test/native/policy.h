// Tests when `compress: 'auto'` compresses, by feeding the policy made-up timings.
#pragma once

#include "check.h"
#include "payload/policy.h"

namespace farbuf::test {

// Reports 64 MiB of simulated traffic to `policy`. `sending` and `encoding` are one lane's rates, in GB/s.
inline void run_at(CompressionPolicy& policy, double sending, double encoding = 0, Coder coder = Coder::Cpu) {
  constexpr uint64_t kSlice = 4 << 20;
  auto time_at = [](double rate) { return std::chrono::nanoseconds(static_cast<int64_t>(kSlice / rate)); };
  for (int slice = 0; slice < 16; slice++) {
    if (encoding > 0) policy.note_encoded(coder, kSlice, time_at(encoding));
    policy.note_sent(kSlice, time_at(sending));
  }
}

inline void add_policy_tests(Tests& tests) {
  static constexpr Clock::time_point kNow{std::chrono::hours(1)};
  tests["the policy follows the link's rate in both directions"] = [] {
    CHECK(!CompressionPolicy({true, 8, 16}).is_worth_trying(Coder::Cpu, kNow));
    CompressionPolicy policy({false, 8, 16});
    CHECK(policy.is_worth_trying(Coder::Cpu, kNow));
    run_at(policy, 2.5, 4);
    CHECK(!policy.is_worth_trying(Coder::Cpu, kNow) && policy.is_worth_trying(Coder::Device, kNow));
    run_at(policy, 0.15);
    CHECK(policy.is_worth_trying(Coder::Cpu, kNow));
  };
  tests["the policy leaves the CPU to the sockets when cores are few"] = [] {
    for (unsigned cores : {2, 16}) {
      CompressionPolicy policy({false, 2, cores});
      run_at(policy, 0.625, 3);
      CHECK(policy.is_worth_trying(Coder::Cpu, kNow) == (cores == 16));
    }
  };
  tests["the policy weighs the data's gain, and soon looks again"] = [] {
    CompressionPolicy policy({false, 8, 16});
    run_at(policy, 0.6, 4);
    CHECK(policy.note_saving(Coder::Cpu, 0.3, kNow) && policy.is_paying());
    CHECK(!policy.note_saving(Coder::Cpu, 0.11, kNow) && !policy.is_paying());
    CHECK(!policy.is_worth_trying(Coder::Cpu, kNow) && policy.is_worth_trying(Coder::Cpu, kNow + Milliseconds(10)));
  };
  tests["the policy counts only what encoding adds to a slice's time on its device"] = [] {
    CompressionPolicy policy({true, 8, 16});
    run_at(policy, 2.5, 5, Coder::Device);
    CHECK(!policy.is_worth_trying(Coder::Device, kNow));
    policy.note_staged(32 << 20, std::chrono::milliseconds(5));
    CHECK(policy.is_worth_trying(Coder::Device, kNow));
    policy.note_staged(32 << 20, std::chrono::seconds(1));
    CHECK(policy.note_saving(Coder::Device, 0.3, kNow) && !policy.note_saving(Coder::Device, 0, kNow));
  };
  tests["the policy gives up on a busy device for a while, but not for one slow slice"] = [] {
    CompressionPolicy policy({true, 8, 16});
    run_at(policy, 2.5, 25, Coder::Device);
    policy.note_encoded(Coder::Device, 4 << 20, std::chrono::seconds(1));
    CHECK(policy.is_worth_trying(Coder::Device, kNow));
    run_at(policy, 2.5, 2, Coder::Device);
    CHECK(!policy.is_worth_trying(Coder::Device, kNow));
    for (int round = 0; round < 50; round++) run_at(policy, 2.5);
    CHECK(policy.is_worth_trying(Coder::Device, kNow));
  };
}

}  // namespace farbuf::test
