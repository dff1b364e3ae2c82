#include "verbs/pump.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>

#include "verbs/affinity.h"

namespace farbuf::verbs {
namespace {

constexpr unsigned kLongestChain = 64;
constexpr auto kSpin = std::chrono::microseconds(50);
constexpr auto kProgressInterval = Milliseconds(20);

}  // namespace

Pump::Attached::Attached(std::shared_ptr<Rail> it)
    : rail(std::move(it)),
      lanes(rail->shape().queue_pairs),
      sink_registration(rail->device(), {-1, reinterpret_cast<uint64_t>(&sink), sizeof sink,
                                         reinterpret_cast<uint64_t>(&sink), IBV_ACCESS_LOCAL_WRITE}) {}

Pump::Pump(std::vector<std::shared_ptr<Rail>> rails, Settings settings)
    : settings_(std::move(settings)), alarm_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!alarm_) throw_errno(Code::Limit, "cannot make an event descriptor");
  for (auto& rail : rails) add(std::move(rail));
  thread_ = std::thread([this] { run(); });
}

size_t Pump::add(std::shared_ptr<Rail> rail) {
  auto attached = std::make_unique<Attached>(std::move(rail));
  std::lock_guard lock(mutex_);
  if (stopping_) throw Error(Code::PeerLost, "the link was closed");
  added_.push_back(std::move(attached));
  wake();
  return rail_count_++;
}

void Pump::run_on(std::span<const uint32_t> cpus) {
  std::lock_guard lock(mutex_);
  if (!stopping_) run_near(thread_, cpus);
}

void Pump::submit(std::shared_ptr<Job> job) {
  std::unique_lock lock(mutex_);
  if (stopping_) {
    lock.unlock();
    return job->done({Code::PeerLost, "the link was closed"});
  }
  submitted_.push_back(std::move(job));
  wake();
}

void Pump::cancel(uint64_t id) {
  std::lock_guard lock(mutex_);
  if (stopping_) return;
  cancelled_.push_back(id);
  wake();
}

void Pump::sever(const std::string& why) {
  std::lock_guard lock(mutex_);
  severed_ = why;
  wake();
}

void Pump::stop() {
  std::call_once(stopped_, [this] {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    wake();
    lock.unlock();
    thread_.join();
    rails_.clear();
    alarm_ = Descriptor();
  });
}

// Called with the mutex held.
void Pump::wake() {
  orders_ = true;
  if (std::exchange(sleeping_, false)) ::eventfd_write(alarm_.get(), 1);
}

void Pump::run() {
  auto last_work = Clock::now();
  while (take_orders()) {
    Status status = attempt([&] {
      bool worked = failure_.ok() && reap();
      worked |= post();
      if (worked) {
        last_work = Clock::now();
      } else if (Clock::now() - last_work > kSpin) {
        sleep();
      }
    });
    if (!status.ok()) fail(status, nullptr);
  }
}

bool Pump::take_orders() {
  std::unique_lock lock(mutex_);
  sleeping_ = false;
  if (!std::exchange(orders_, false)) return true;
  for (auto& rail : std::exchange(added_, {})) rails_.push_back(std::move(rail));
  for (auto& job : submitted_) waiting_.emplace_back(std::move(job))->turn = next_turn_++;
  submitted_.clear();
  bool stopping = stopping_;
  std::string severed = severed_;
  auto ids = std::exchange(cancelled_, {});
  lock.unlock();

  if (stopping && !(waiting_.empty() && posted_.empty())) severed = "the link was closed";
  if (!severed.empty() || !failure_.ok()) fail({Code::PeerLost, severed}, nullptr);
  if (!ids.empty()) {
    std::ranges::sort(ids);
    for (auto job = waiting_.begin(); job != waiting_.end();) {
      auto current = job++;
      if (std::ranges::binary_search(ids, (*current)->id)) posted_.splice(posted_.end(), waiting_, current);
    }
    finish_quiet_jobs();
  }
  return !stopping;
}

// Jobs take turns, one batch each, so that a small copy does not wait for the end of a large one. A job whose NICs are
// all busy is skipped.
bool Pump::post() {
  bool worked = false;
  for (size_t passed_over = 0; passed_over < waiting_.size();) {
    Job& job = *waiting_.front();
    bool empty = job.all_posted(), moved = empty || post_batch(job);
    if (!moved && (!failure_.ok() || rails_.size() == 1)) break;
    worked |= moved;
    passed_over = moved ? 0 : passed_over + 1;
    auto& next = job.all_posted() ? posted_ : waiting_;
    next.splice(next.end(), waiting_, waiting_.begin());
    if (empty) finish_quiet_jobs();
  }
  return worked;
}

// Posts a job's next batch. Its batches rotate over the rails, so that even a short job uses all of its NICs.
bool Pump::post_batch(Job& job) {
  const size_t rails = job.rail_keys->size();
  for (size_t tried = 0; tried < rails; tried++) {
    const size_t turn = job.turn++;
    const RailKeys& keys = (*job.rail_keys)[turn % rails];
    const Attached& attached = *rails_.at(keys.rail);
    const unsigned depth = attached.rail->shape().depth, reserved = job.writes && settings_.read_back;
    for (size_t step = 0; step < attached.lanes.size(); step++) {
      auto queue_pair = static_cast<unsigned>((turn / rails + step) % attached.lanes.size());
      const Lane& lane = attached.lanes[queue_pair];
      if (lane.requests + reserved >= depth || lane.bytes >= settings_.window_bytes) continue;
      Status posted = attempt(
          [&] { post_chain(job, keys, queue_pair, std::min(kLongestChain, depth - lane.requests - reserved)); });
      if (!posted.ok()) fail(posted, &job);
      return posted.ok();
    }
  }
  return false;
}

// Posts up to `room` linked work requests. Only the last is signalled: its completion means that all have completed.
void Pump::post_chain(Job& job, const RailKeys& keys, unsigned queue_pair, unsigned room) {
  Attached& attached = *rails_[keys.rail];
  Rail& rail = *attached.rail;
  Lane& lane = attached.lanes[queue_pair];
  std::array<ibv_send_wr, kLongestChain + 1> requests;
  std::array<ibv_sge, kLongestChain + 1> pieces;
  Batch batch{&job, 0, 0};
  auto add = [&](ibv_wr_opcode opcode, const ibv_sge& piece, uint64_t address, uint32_t key) -> ibv_send_wr& {
    ibv_send_wr& request = requests[batch.requests] = {};
    request.wr_id = queue_pair;
    request.sg_list = &(pieces[batch.requests] = piece);
    request.num_sge = 1;
    request.opcode = opcode;
    request.wr.rdma = {address, key};
    if (batch.requests > 0) requests[batch.requests - 1].next = &request;
    batch.requests++;
    return request;
  };

  KeyTable::Stretch there{};
  while (batch.requests < room && batch.bytes < settings_.batch_bytes && !job.all_posted()) {
    KeyTable::Stretch here = keys.local.from(job.local.offset());
    there = keys.remote.from(job.remote.offset());
    there.length = std::min({here.length, there.length, job.local.left(), job.remote.left(),
                             settings_.batch_bytes - batch.bytes, uint64_t{rail.largest_message()}});
    auto length = static_cast<uint32_t>(there.length);
    auto& request = add(job.writes ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, {here.address, length, here.key},
                        there.address, there.key);
    if (job.writes && job.local_is_host && length <= rail.shape().inline_bytes) request.send_flags = IBV_SEND_INLINE;
    job.local.advance(length);
    job.remote.advance(length);
    batch.bytes += length;
  }
  if (job.writes && settings_.read_back) {
    ibv_sge sink{reinterpret_cast<uint64_t>(&attached.sink), 1, attached.sink_registration.local_key()};
    add(IBV_WR_RDMA_READ, sink, there.address + there.length - 1, there.key);
  }
  requests[batch.requests - 1].send_flags |= IBV_SEND_SIGNALED;
  rail.post(queue_pair, requests.data());

  lane.batches.push_back(batch);
  lane.requests += batch.requests;
  lane.bytes += batch.bytes;
  attached.batches++;
  job.batches_in_flight++;
}

bool Pump::reap() {
  std::array<ibv_wc, 32> room;
  bool reaped = false;
  Status error;
  const Job* culprit = nullptr;
  for (const auto& attached : rails_) {
    if (attached->batches == 0) continue;
    for (const ibv_wc& completion : attached->rail->poll(room)) {
      Lane& lane = attached->lanes.at(completion.wr_id);
      if (completion.status == IBV_WC_SUCCESS) {
        const Batch& batch = lane.batches.front();
        lane.requests -= batch.requests;
        lane.bytes -= batch.bytes;
        batch.job->batches_in_flight--;
        attached->batches--;
        lane.batches.pop_front();
        reaped = true;
      } else if (!culprit) {
        // A flush error is a side effect of another failure, so keep looking for that failure and report it instead.
        error = {Code::PeerLost, attached->rail->describe(completion)};
        if (completion.status != IBV_WC_WR_FLUSH_ERR) culprit = lane.batches.front().job;
      }
    }
  }
  if (reaped) {
    progress_++;
    finish_quiet_jobs();
  }
  if (!error.ok()) fail(error, culprit);
  if (reaped && settings_.progress && Clock::now() - last_progress_ > kProgressInterval) {
    last_progress_ = Clock::now();
    if (!waiting_.empty() || !posted_.empty()) settings_.progress();
  }
  return reaped;
}

void Pump::finish_quiet_jobs() {
  std::erase_if(posted_, [](const std::shared_ptr<Job>& job) {
    if (job->batches_in_flight > 0) return false;
    job->done(job->all_posted() ? Status{} : Status{Code::Aborted, "the copy was cancelled"});
    return true;
  });
}

void Pump::sleep() {
  std::vector<pollfd> descriptors{{alarm_.get(), POLLIN, 0}};
  if (!waiting_.empty() || !posted_.empty()) {
    for (const auto& attached : rails_) {
      if (attached->batches > 0) attached->rail->arm();
      descriptors.push_back({attached->rail->descriptor(), POLLIN, 0});
    }
    if (reap() || !failure_.ok()) return;  // completions from before arm() raise no event
  }
  {
    std::lock_guard lock(mutex_);
    if (orders_) return;
    sleeping_ = true;
  }
  if (::poll(descriptors.data(), descriptors.size(), -1) <= 0) return;
  eventfd_t ignored;
  if (descriptors[0].revents) ::eventfd_read(alarm_.get(), &ignored);
  for (size_t index = 1; index < descriptors.size(); index++) {
    if (descriptors[index].revents) rails_[index - 1]->rail->acknowledge();
  }
}

void Pump::fail(const Status& status, const Job* culprit) {
  if (failure_.ok()) {
    failure_ = {Code::PeerLost, status.message};
    for (const auto& attached : rails_) fenced_ &= attempt([&] { attached->rail->shut(); }).ok();
  }
  std::list<std::shared_ptr<Job>> jobs;
  jobs.splice(jobs.end(), posted_);
  jobs.splice(jobs.end(), waiting_);
  if (!fenced_) return;
  for (const auto& job : jobs) job->done(job.get() == culprit ? Status{Code::Device, status.message} : failure_);
}

}  // namespace farbuf::verbs
