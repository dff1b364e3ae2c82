#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace farbuf::gpunetio {

// A thread that rings the NIC's doorbell when kernels cannot do so. It spins only while its user count is above zero.
class Proxy {
 public:
  explicit Proxy(std::function<void()> ring) : ring_(std::move(ring)), thread_([this] { run(); }) {}

  ~Proxy() {
    change([&] { ending_ = true; });
    thread_.join();
  }

  void add_users(int count) {
    change([&] { users_ += count; });
  }

 private:
  template <typename Change>
  void change(Change apply) {
    std::lock_guard lock(mutex_);
    apply();
    changed_.notify_one();
  }

  bool is_needed() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return users_ > 0 || ending_; });
    return !ending_;
  }

  void run() {
    for (; is_needed(); std::this_thread::yield()) ring_();
  }

  std::function<void()> ring_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int users_ = 0;
  bool ending_ = false;
  std::thread thread_;
};

}  // namespace farbuf::gpunetio
