// Calls to memory providers written in JavaScript. An engine thread queues a call and blocks until it is answered.
#pragma once

#include <future>
#include <map>

#include "engine/memory.h"

namespace farbuf::bindings {

class ScriptCalls {
 public:
  struct Call {
    uint64_t id;
    bool writing;
    uint64_t region;
    std::vector<double> extents;
    const uint8_t* host;
    uint64_t length;
  };

  explicit ScriptCalls(std::function<void()> wake) : wake_(std::move(wake)) {}

  void call(Call request) {
    std::unique_lock lock(mutex_);
    if (closed_) throw Error(Code::Aborted, "the node was closed");
    request.id = ++last_id_;
    auto answer = answers_[request.id].get_future();
    waiting_.push_back(std::move(request));
    wake_();
    lock.unlock();
    if (Status status = answer.get(); !status.ok()) throw Error(status.code, status.message);
  }

  std::vector<Call> take() {
    std::lock_guard lock(mutex_);
    return std::exchange(waiting_, {});
  }

  void answer(uint64_t id, Status status) {
    std::lock_guard lock(mutex_);
    if (auto entry = answers_.extract(id)) entry.mapped().set_value(std::move(status));
  }

  void close() {
    std::lock_guard lock(mutex_);
    closed_ = true;
    waiting_.clear();
    for (auto& [id, answer] : std::exchange(answers_, {})) answer.set_value({Code::Aborted, "the node was closed"});
  }

 private:
  std::function<void()> wake_;
  std::mutex mutex_;
  std::vector<Call> waiting_;
  std::map<uint64_t, std::promise<Status>> answers_;
  uint64_t last_id_ = 0;
  bool closed_ = false;
};

class ScriptMemory : public Memory {
 public:
  ScriptMemory(std::shared_ptr<ScriptCalls> calls, std::shared_ptr<Memory> reached)
      : calls_(std::move(calls)), reached_(std::move(reached)) {}

  bool cpu_reachable() const override { return false; }
  bool reaches(const Memory& other) const override { return &other == reached_.get(); }
  void read(const Layout& from, uint64_t position, uint64_t length, uint8_t* host) override {
    transfer(false, from, position, length, host);
  }
  void write(const Layout& to, uint64_t position, uint64_t length, const uint8_t* host) override {
    transfer(true, to, position, length, host);
  }

 private:
  // Makes one JavaScript call for each sequence of pieces that lie in the same region.
  void transfer(bool writing, const Layout& layout, uint64_t position, uint64_t length, const uint8_t* host) {
    ScriptCalls::Call call{0, writing, 0, {}, host, 0};
    layout.each_piece(position, length, [&](const RegionPtr& region, uint64_t address, uint64_t size) {
      if (call.length > 0 && call.region != region->id) {
        calls_->call(std::exchange(call, {0, writing, 0, {}, call.host + call.length, 0}));
      }
      call.region = region->id;
      call.extents.insert(call.extents.end(),
                          {static_cast<double>(address - region->address), static_cast<double>(size)});
      call.length += size;
    });
    calls_->call(std::move(call));
  }

  std::shared_ptr<ScriptCalls> calls_;
  std::shared_ptr<Memory> reached_;
};

}  // namespace farbuf::bindings
