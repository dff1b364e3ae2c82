#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "engine/layout.h"

namespace farbuf {

// These values are part of the wire protocol.
enum class Compression : uint8_t { Never, Auto, Always };

// This node's end of one transfer. Its memory is accessed only inside touch(), or while a token from hold() exists.
// Code inside touch() never waits for a peer, so a peer cannot delay stopping the job and fencing its memory.
class Job : public std::enable_shared_from_this<Job> {
 public:
  using Ended = std::function<void(const Status&)>;

  Job(LayoutPtr layout, Ended ended) : layout_(std::move(layout)), left_(layout_->size()), ended_(std::move(ended)) {}

  const Layout& layout() const { return *layout_; }

  // Runs `work` unless the job has finished, and says whether it ran.
  template <typename Work>
  bool touch(Work&& work) {
    if (!enter()) return false;
    struct Leave {
      Job& job;
      ~Leave() { job.leave(); }
    } on_exit{*this};
    work();
    return true;
  }

  // Like touch(), but a failure of `work` finishes the job.
  template <typename Work>
  bool try_touch(Work&& work) {
    bool ran = false;
    Status status = attempt([&] { ran = touch(work); });
    if (!status.ok()) finish(std::move(status));
    return ran;
  }

  // Returns a token for a device that uses the memory asynchronously, or null if the job has finished. The job cannot
  // end until the token is destroyed. The caller must stop the device if the job fails.
  std::shared_ptr<void> hold() {
    if (!enter()) return nullptr;
    return {this, [job = shared_from_this()](void*) { job->leave(); }};
  }

  // Calls `stop` when the job fails, or at once if it already has. After hold(), use this to stop the device's work.
  void on_failure(Ended stop);

  // Counts bytes as moved, and finishes the job when none are left.
  void advance(uint64_t bytes) {
    if (left_.fetch_sub(bytes) == bytes) finish({});
  }

  // Finishes the job. Only the first call sets its status. Once no thread is inside touch(), the job calls `ended` and
  // drops every `fence` token that it was given. Dropping a token signals that the memory is no longer in use.
  void finish(Status status, std::shared_ptr<void> fence = nullptr);

  // Whether this end may compress what it sends. Set it before the first byte is sent.
  Compression compression = Compression::Never;
  // The number of bytes that compression saved on the link.
  std::atomic<uint64_t> saved = 0;

  uint64_t left() const { return left_; }
  bool finished() const { return finished_; }
  bool failed() {
    if (!finished_) return false;
    std::lock_guard lock(mutex_);
    return !status_.ok();
  }

 private:
  bool enter();
  void leave();
  void end_if_quiet(std::unique_lock<std::mutex> lock);

  LayoutPtr layout_;
  std::atomic<uint64_t> left_;
  std::mutex mutex_;
  int inside_ = 0;
  std::atomic<bool> finished_ = false;
  Status status_;
  Ended ended_, stop_;
  std::vector<std::shared_ptr<void>> fences_;
};

using JobPtr = std::shared_ptr<Job>;

// Returns a token that calls `done` when its last copy is destroyed.
inline std::shared_ptr<void> when_released(std::function<void()> done) {
  return {nullptr, [done = std::move(done)](void*) { done(); }};
}

}  // namespace farbuf
