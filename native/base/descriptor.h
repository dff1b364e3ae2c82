#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <utility>

#include "base/error.h"

namespace farbuf {

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.release()), owned_(other.owned_) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(owned_, other.owned_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0 && owned_) ::close(fd_);
  }

  static Descriptor duplicate(int fd) {
    int copy = ::fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0) throw_errno(Code::Limit, "cannot duplicate a file descriptor");
    return Descriptor(copy);
  }

  // Wraps `fd` without ever closing it. The caller must keep it open while this object lives.
  static Descriptor borrow(int fd) {
    Descriptor borrowed(fd);
    borrowed.owned_ = false;
    return borrowed;
  }

  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
  bool owned_ = true;
};

}  // namespace farbuf
