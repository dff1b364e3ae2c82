#include "engine/registry.h"

#include <algorithm>

namespace farbuf {
namespace {

constexpr char kRevoked[] = "the share was revoked";
constexpr char kExpired[] = "the lease has expired";
constexpr size_t kRememberedLeases = 4096;
constexpr char kFreed[] = "the region was freed";

bool uses(const Layout* layout, const RegionPtr& region) {
  return layout && std::ranges::binary_search(layout->regions(), region);
}

void require_live(const LayoutPtr& layout) {
  if (layout && std::ranges::any_of(layout->regions(), &Region::retired)) throw Error(Code::Stale, kFreed);
}

}  // namespace

void Registry::share(uint64_t id, LayoutPtr layout, bool writable) {
  std::lock_guard lock(mutex_);
  require_live(layout);
  shares_[id] = {std::move(layout), writable};
}

Registry::Share Registry::find(uint64_t share) {
  auto found = shares_.find(share);
  if (found != shares_.end()) return found->second;
  throw Error(Code::Stale, std::ranges::count(expired_, share) ? kExpired : kRevoked);
}

void Registry::require(uint64_t share) {
  std::lock_guard lock(mutex_);
  find(share);
}

JobPtr Registry::admit_peer(uint64_t id, const Layout& selection, bool writing, Job::Ended ended) {
  std::unique_lock lock(mutex_);
  Share share = find(id);
  lock.unlock();
  if (writing && !share.writable) throw Error(Code::Denied, "the share is read-only");
  LayoutPtr layout = share.layout->select(selection);
  lock.lock();
  find(id);  // throws if the share was revoked meanwhile
  return add_job(std::move(layout), nullptr, id, std::move(ended));
}

JobPtr Registry::admit_grant(uint64_t id) {
  std::lock_guard lock(mutex_);
  return add_job(find(id).layout, nullptr, id, [](const Status&) {});
}

JobPtr Registry::admit(LayoutPtr layout, LayoutPtr source, Job::Ended ended) {
  std::lock_guard lock(mutex_);
  return add_job(std::move(layout), std::move(source), 0, std::move(ended));
}

JobPtr Registry::add_job(LayoutPtr layout, LayoutPtr source, uint64_t share, Job::Ended ended) {
  if (layout->regions().empty()) throw Error(Code::Invalid, "a transfer needs at least one byte of memory");
  require_live(layout);
  require_live(source);
  uint64_t id = ++last_job_;
  auto job = std::make_shared<Job>(std::move(layout), [this, id, ended = std::move(ended)](const Status& status) {
    std::unique_lock lock(mutex_);
    auto entry = jobs_.extract(id);
    lock.unlock();
    ended(status);
  });
  jobs_[id] = {job, std::move(source), share};
  return job;
}

void Registry::revoke(uint64_t share, std::shared_ptr<void> fence, bool expired) {
  std::unique_lock lock(mutex_);
  auto revoked = shares_.extract(share);
  if (expired) expired_.push_back(share);
  if (expired_.size() > kRememberedLeases) expired_.pop_front();
  stop(
      std::move(lock), [&](auto& entry) { return entry.share == share; }, {Code::Stale, expired ? kExpired : kRevoked},
      fence);
}

void Registry::retire(const RegionPtr& region, std::shared_ptr<void> fence) {
  std::unique_lock lock(mutex_);
  region->retired = true;
  auto affected = [&](auto& entry) { return uses(&entry.job->layout(), region) || uses(entry.source.get(), region); };
  stop(std::move(lock), affected, {Code::Stale, kFreed}, fence);
}

void Registry::stop_all() {
  std::unique_lock lock(mutex_);
  auto revoked = std::exchange(shares_, {});
  stop(std::move(lock), [](auto&) { return true; }, {Code::Aborted, "the node was closed"}, nullptr);
}

void Registry::stop(std::unique_lock<std::mutex> lock, const std::function<bool(const Entry&)>& affected,
                    const Status& why, const std::shared_ptr<void>& fence) {
  std::vector<JobPtr> stopping;
  for (const auto& [id, entry] : jobs_) {
    if (affected(entry)) stopping.push_back(entry.job);
  }
  lock.unlock();
  for (const auto& job : stopping) job->finish(why, fence);
}

}  // namespace farbuf
