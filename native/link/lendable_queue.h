#pragma once

#include <memory>

#include "base/report.h"

namespace farbuf {

// Base class that exposes a transport's queue as a farbuf_queue. farbuf.h gives each function's rules.
class LendableQueue : public std::enable_shared_from_this<LendableQueue> {
 public:
  LendableQueue(const LendableQueue&) = delete;
  virtual ~LendableQueue() = default;

  farbuf_queue* table() { return &table_; }
  // Whether the engine has taken over the queue. If so, the engine closes it, and the plugin must not.
  bool lent() const { return lent_; }

  virtual farbuf_handle create() = 0;
  virtual void connect(const farbuf_handle& peer) = 0;

  // If this throws, the queue is leaked on purpose: the device may still write to its staging buffer.
  void close() {
    keep_ = shared_from_this();
    destroy();
    free_resources();
    keep_.reset();
  }

 protected:
  struct Shape {
    uint32_t frame_bytes, depth, message_frames, timeout_ms;
    void* staging;
    uint32_t drain_ms = 0;
  };

  LendableQueue() = default;
  void fill_table(const Shape& shape);

  virtual uint64_t reach(uint64_t address) = 0;
  virtual void send(uint64_t address, uint32_t length) = 0;
  virtual void receive(uint64_t address, uint32_t length) = 0;
  virtual void poll(farbuf_completions& done) = 0;
  virtual void destroy() = 0;
  // Called after destroy(), possibly more than once.
  virtual void free_resources() = 0;

 private:
  static LendableQueue& of(void* self) { return *static_cast<LendableQueue*>(self); }

  farbuf_queue table_{};
  std::shared_ptr<LendableQueue> keep_;
  bool lent_ = false;
};

inline void LendableQueue::fill_table(const Shape& shape) {
  table_ = {FARBUF_ABI_VERSION,   sizeof table_,    this,         shape.frame_bytes, shape.depth,
            shape.message_frames, shape.timeout_ms, shape.staging};
  table_.drain_ms = shape.drain_ms;
  table_.retain = [](void* self) {
    of(self).lent_ = true;
    of(self).keep_ = of(self).shared_from_this();
  };
  table_.release = [](void* self) { attempt([queue = of(self).shared_from_this()] { queue->close(); }); };
  table_.reach = [](void* self, uint64_t address) { return of(self).reach(address); };
  table_.send = [](void* self, uint64_t address, uint32_t length, farbuf_error* error) {
    return report(error, [&] { of(self).send(address, length); });
  };
  table_.receive = [](void* self, uint64_t address, uint32_t length, farbuf_error* error) {
    return report(error, [&] { of(self).receive(address, length); });
  };
  table_.poll = [](void* self, farbuf_completions* done, farbuf_error* error) {
    return report(error, [&] { of(self).poll(*done); });
  };
  table_.destroy = [](void* self, farbuf_error* error) { return report(error, [&] { of(self).destroy(); }); };
  table_.create = [](void* self, farbuf_handle* address, farbuf_error* error) {
    return report(error, [&] { *address = of(self).create(); });
  };
  table_.connect = [](void* self, const farbuf_handle* peer, farbuf_error* error) {
    return report(error, [&] { of(self).connect(*peer); });
  };
}

}  // namespace farbuf
