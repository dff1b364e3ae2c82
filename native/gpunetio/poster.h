#pragma once

#include <optional>

#include "base/mapping.h"
#include "cuda/device.h"
#include "gpunetio/proxy.h"
#include "gpunetio/queue_pair.h"
#include "gpunetio/segments.h"

namespace farbuf::gpunetio {

// A queue pair and the copy kernel that posts on it. `post` and `drain` block, and must not run concurrently. If
// cancelled, they throw Aborted once the queue has drained. After any other error, the NIC may keep accessing memory
// until `close` is called.
class Poster {
 public:
  struct Settings {
    void* domain;
    doca::Doorbell doorbell;
    uint32_t threads, timeout_ms;
    // Registered scratch memory. The kernel confirms that its writes landed by reading a peer's byte into this memory.
    Window sink;
  };

  Poster(cuda::Device& device, const Settings& settings);
  ~Poster();

  uint32_t number() const { return pair_->number(); }
  bool uses_proxy() const { return proxy_.has_value(); }
  void connect(const QueuePair::Path& path);

  void post(RunCursor& local, RunCursor& remote);
  // Waits until all posted writes have landed, by following them with an RDMA read of `probe`. `probe` must be peer
  // memory that was written to.
  void drain(const Window& probe);

  // A kernel may post on this queue only after a call to `retain`, and before the matching `release`.
  const Queue& queue() const { return queue_; }
  void retain();
  void release();

  // Any thread may call these.
  void set_cancelled(bool cancelled) { mailbox().cancel = cancelled; }
  void stop() { mailbox().stop = 1; }
  uint64_t completed() const { return mailbox().completed; }

  // Closes the queue. Call it only when no kernel is using the queue.
  void close();

 private:
  volatile Mailbox& mailbox() const { return *reinterpret_cast<Mailbox*>(host_.data()); }
  void launch(const Table& table);
  void release_gpu();

  cuda::Device& device_;
  const Window sink_;
  const uint32_t threads_;
  Queue queue_{};
  std::optional<QueuePair> pair_;
  std::optional<Proxy> proxy_;
  // Pinned memory that holds the Mailbox, then the table of segments to copy. The table is uploaded before a launch.
  Mapping host_;
  cuda::FunctionHandle kernel_ = nullptr;
  cuda::StreamHandle stream_ = nullptr;
  cuda::EventHandle finished_ = nullptr;
};

}  // namespace farbuf::gpunetio
