#pragma once

#include "base/clock.h"
#include "base/mapping.h"
#include "link/lendable_queue.h"
#include "thunderbolt/port.h"

namespace farbuf::thunderbolt {

constexpr uint32_t kFrameBytes = 4096;

struct QueueSettings {
  uint32_t capacity;  // the largest queue depth, in frames
  uint32_t mtu_bytes, timeout_ms;
};

// A mapping that is aligned to Apple's page size and crosses no multiple of kAddressWrap.
class SafePages {
 public:
  explicit SafePages(uint64_t size);
  uint64_t address() const { return address_; }
  uint64_t size() const { return size_; }

 private:
  uint64_t size_;
  Mapping pages_;
  uint64_t address_;
};

// One end of a Thunderbolt cable: a completion queue, a staging buffer, and one unreliable queue pair at a time.
class Queue : public LendableQueue {
 public:
  Queue(Port& port, QueueSettings settings);
  ~Queue() override;

  farbuf_handle create() override;
  void connect(const farbuf_handle& peer) override;

  // A "proof" is a self-test that sends a full queue of messages each way. It is needed since a new queue pair may work
  // in only one direction, or be deeper than this Mac supports. The values last passed to expect_proof() stay in
  // effect for later traffic, and the peer must use the same values.
  void expect_proof(uint32_t depth, uint32_t message_frames);
  void send_proof();
  bool proven();

 private:
  uint64_t reach(uint64_t address) override { return port_.reach(address).bytes; }
  void send(uint64_t address, uint32_t length) override { post(true, address, length); }
  void receive(uint64_t address, uint32_t length) override { post(false, address, length); }
  void poll(farbuf_completions& done) override;
  void destroy() override;
  void free_resources() override;
  void modify(ibv::QpAttr attributes, int mask, const std::string& action);
  void post(bool sending, uint64_t address, uint32_t length);
  uint32_t proof_messages() { return table()->depth / table()->message_frames; }
  uint32_t message_bytes() { return table()->message_frames * kFrameBytes; }
  uint32_t* proof_words(bool sending) const;

  Port& port_;
  const QueueSettings settings_;
  std::optional<SafePages> staging_;
  ibv::Cq* completions_ = nullptr;
  ibv::Qp* pair_ = nullptr;
  PortState state_;
  uint32_t first_psn_ = 0, generation_ = 0;
  Activity port_checked_;
  farbuf_completions proof_{};
};

}  // namespace farbuf::thunderbolt
