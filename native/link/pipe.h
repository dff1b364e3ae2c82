#pragma once

#include <memory>

#include "base/bytes.h"
#include "base/socket.h"

namespace farbuf {

// An ordered byte stream to and from a peer, for one sender and one receiver at a time. Throws PeerLost when broken.
class Pipe {
 public:
  explicit Pipe(Descriptor socket) : socket_(std::move(socket)) {}
  virtual ~Pipe() = default;

  // These two return the number of bytes moved, or 0 if they would block. Only RingPipe can pass a file descriptor.
  virtual size_t send_some(std::span<iovec> vectors, int passed) = 0;
  virtual size_t receive_some(std::span<iovec> vectors) = 0;

  // Returns false on timeout. After a timeout, the caller can keep waiting for data by polling socket().
  virtual bool wait_readable(Milliseconds timeout) = 0;
  virtual void wait_writable() = 0;

  // Shuts the pipe down, and wakes every thread that waits on it.
  virtual void shut_down() { socket_.shut_down(); }

  // Frees the pipe's buffers. The receiving thread calls this when the pipe has been quiet for a while.
  virtual void rest() {}

  void wait_for_bytes() { wait_readable(Milliseconds(-1)); }
  void receive_all(void* data, size_t size, Clock::duration polling = {});
  const Socket& socket() const { return socket_; }

 protected:
  Socket socket_;
};

using Pipes = std::vector<std::unique_ptr<Pipe>>;

template <typename Kind>
Pipes pipes_over(std::span<Descriptor> sockets) {
  Pipes pipes;
  for (Descriptor& socket : sockets) pipes.push_back(std::make_unique<Kind>(std::move(socket)));
  return pipes;
}

// A pipe over a socket. It reads ahead, so that a small frame costs one system call instead of one per part.
class SocketPipe : public Pipe {
 public:
  using Pipe::Pipe;

  size_t send_some(std::span<iovec> vectors, int) override { return socket_.send_some(vectors); }
  size_t receive_some(std::span<iovec> vectors) override;
  bool wait_readable(Milliseconds timeout) override { return !ahead_.empty() || socket_.wait_readable(timeout); }
  void wait_writable() override { socket_.wait_writable(); }

 private:
  uint8_t buffer_[4096];
  std::span<const uint8_t> ahead_;
};

}  // namespace farbuf
