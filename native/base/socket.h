#pragma once

#include <sys/uio.h>

#include <span>

#include "base/clock.h"
#include "base/descriptor.h"

namespace farbuf {

// A non-blocking stream socket. A closed or broken connection throws PeerLost.
class Socket {
 public:
  static constexpr size_t kMaxVectors = 1024;  // IOV_MAX on Linux and macOS

  explicit Socket(Descriptor descriptor);
  static std::pair<Descriptor, Descriptor> pair();

  // These two return the number of bytes moved, or 0 if they would block. `passed` is a file descriptor that is sent
  // along with the first byte.
  size_t send_some(std::span<iovec> vectors, int passed = -1);
  size_t receive_some(std::span<iovec> vectors, Descriptor* passed = nullptr);

  // Both return false on timeout. A negative timeout waits forever.
  bool wait_readable(Milliseconds timeout = Milliseconds(-1));
  bool wait_writable(Milliseconds timeout = Milliseconds(-1)) const;

  // Shuts the socket down, and wakes every thread that waits on it.
  void shut_down();
  void end_writing();

  int fd() const { return descriptor_.get(); }

 private:
  bool wait(short events, Milliseconds timeout) const;

  Descriptor descriptor_;
};

}  // namespace farbuf
