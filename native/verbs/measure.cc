#include "verbs/measure.h"

#include <array>
#include <future>

#include "verbs/pump.h"

namespace farbuf::verbs {
namespace {

// A bandwidth run with more messages than this does not time each one. perftest also reports no peak for such runs.
constexpr uint64_t kMostTimedMessages = 20000;
constexpr double kLongestSilence = 30;
constexpr unsigned kSpinsBeforeYielding = 4096;

double since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

// Keeps `depth` messages in flight on each rail, by sending a new one whenever one completes.
class Stream {
 public:
  Stream(std::vector<std::shared_ptr<Rail>> rails, const std::vector<RailKeys>& rail_keys, const Workload& work)
      : work_(work), sent_(rails.size()), pump_(std::move(rails), {UINT32_MAX, UINT64_MAX, false, nullptr}) {
    for (const RailKeys& keys : rail_keys) rail_keys_.push_back(std::make_shared<std::vector<RailKeys>>(1, keys));
    if (work.messages <= kMostTimedMessages) timings_.posted = timings_.completed = std::vector<double>(work.messages);
  }

  Timings run() {
    // All sends must happen on the pump's thread. To get there, submit an empty Job, whose `done` runs on that thread.
    auto opening = std::make_shared<Job>();
    opening->done = [this](const Status&) {
      start_ = Clock::now();
      for (unsigned slot = 0; slot < work_.depth; slot++) {
        for (size_t rail = 0; rail < rail_keys_.size(); rail++) send(rail);
      }
    };
    auto finished = finished_.get_future();
    pump_.submit(opening);
    finished.wait();
    pump_.stop();
    if (!failure_.ok()) throw Error(Code::Device, failure_.message);
    return timings_;
  }

 private:
  void send(size_t rail) {
    double now = since(start_);
    bool enough = work_.messages ? sent_[rail] == work_.messages / rail_keys_.size() : total_ && now >= work_.seconds;
    if (enough || !failure_.ok()) return;
    uint64_t number = total_++;
    sent_[rail]++;
    if (number < timings_.posted.size()) timings_.posted[number] = now;
    auto job = std::make_shared<Job>();
    job->writes = work_.writes;
    job->local_is_host = true;
    job->local = job->remote = Cursor({0, static_cast<double>(work_.size)});
    job->rail_keys = rail_keys_[rail];
    job->done = [this, rail, number](const Status& status) {
      if (failure_.ok()) failure_ = status;
      timings_.seconds = since(start_);
      if (number < timings_.completed.size()) timings_.completed[number] = timings_.seconds;
      send(rail);
      if (++timings_.messages == total_) finished_.set_value();
    };
    pump_.submit(std::move(job));
  }

  const Workload work_;
  std::vector<std::shared_ptr<const std::vector<RailKeys>>> rail_keys_;
  std::vector<uint64_t> sent_;
  uint64_t total_ = 0;
  Clock::time_point start_;
  Timings timings_;
  Status failure_;
  std::promise<void> finished_;
  Pump pump_;
};

template <typename Condition>
void spin_until(Condition reached) {
  auto start = Clock::now();
  for (unsigned spins = 1; !reached(); spins++) {
    if (spins % kSpinsBeforeYielding != 0) continue;
    if (since(start) > kLongestSilence) throw Error(Code::PeerLost, "the other end stopped answering");
    std::this_thread::yield();
  }
}

}  // namespace

Timings measure_bandwidth(std::vector<std::shared_ptr<Rail>> rails, const std::vector<RailKeys>& rail_keys,
                          const Workload& work) {
  return Stream(std::move(rails), rail_keys, work).run();
}

Timings measure_latency(Rail& rail, const RailKeys& keys, const volatile uint8_t* inbox, bool starts,
                        const Workload& work) {
  KeyTable::Stretch here = keys.local.from(0), there = keys.remote.from(0);
  ibv_sge piece{here.address, work.size, here.key};
  ibv_send_wr request{.sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
  request.send_flags = IBV_SEND_SIGNALED | (work.size <= rail.shape().inline_bytes ? IBV_SEND_INLINE : 0);
  request.wr.rdma = {there.address, there.key};

  Timings timings;
  timings.posted.reserve(work.messages);
  auto start = Clock::now();
  while (timings.messages < work.messages) {
    auto mark = static_cast<uint8_t>(++timings.messages);
    auto answered = [&] { return inbox[work.size - 1] == mark; };
    if (!starts) spin_until(answered);
    reinterpret_cast<volatile uint8_t*>(here.address)[work.size - 1] = mark;
    timings.posted.push_back(since(start));
    rail.post(0, &request);
    std::array<ibv_wc, 1> completion;
    spin_until([&] { return !rail.poll(completion).empty(); });
    if (completion[0].status != IBV_WC_SUCCESS) throw Error(Code::Device, rail.describe(completion[0]));
    if (starts) spin_until(answered);
  }
  timings.seconds = since(start);
  return timings;
}

}  // namespace farbuf::verbs
