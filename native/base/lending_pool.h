#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace farbuf {

// A pool of at most `capacity` costly objects, made on demand. borrow() blocks while all are in use.
template <typename T>
class LendingPool {
  struct GiveBack {
    LendingPool* pool = nullptr;
    void operator()(T* item) const { pool->give_back(item); }
  };

 public:
  using Loan = std::unique_ptr<T, GiveBack>;

  explicit LendingPool(
      size_t capacity, std::function<std::unique_ptr<T>()> make = [] { return std::make_unique<T>(); })
      : unmade_(capacity), make_(std::move(make)) {}

  Loan borrow() {
    std::unique_lock lock(mutex_);
    returned_.wait(lock, [&] { return !free_.empty() || unmade_ > 0; });
    if (!free_.empty()) {
      Loan loan(free_.back().release(), GiveBack{this});  // the last one used is likeliest to be in the CPU cache
      free_.pop_back();
      return loan;
    }
    unmade_--;
    lock.unlock();
    try {
      return Loan(make_().release(), GiveBack{this});
    } catch (...) {
      give_back(nullptr);
      throw;
    }
  }

 private:
  void give_back(T* item) {
    std::lock_guard lock(mutex_);
    if (item) {
      free_.emplace_back(item);
    } else {
      unmade_++;
    }
    returned_.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<std::unique_ptr<T>> free_;
  size_t unmade_;
  std::function<std::unique_ptr<T>()> make_;
};

}  // namespace farbuf
