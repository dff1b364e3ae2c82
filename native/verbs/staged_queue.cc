#include "verbs/staged_queue.h"

#include <array>
#include <cstring>
#include <random>

#include "verbs/affinity.h"

namespace farbuf::verbs {
namespace {

// Both ends must agree on these constants and on Address. If you change any of them, increase kVersion.
constexpr uint32_t kVersion = 1, kFrameBytes = 4096, kDepth = 1024, kMessageFrames = 64;

struct Address {
  uint32_t version, queue_pair, sequence;
};

constexpr uint64_t kStagingBytes = uint64_t{4} * kDepth * kFrameBytes;
// The timeout is an hour, in effect none: the NIC reports undeliverable messages itself, so a late completion only
// means that the machine is busy.
constexpr uint32_t kTimeoutMs = 3'600'000;
constexpr uint32_t kSequenceMask = 0xffffff;

// The wr_id records the direction, because a failed completion has no valid opcode.
enum WorkId : uint64_t { kSend, kReceive };

}  // namespace

StagedQueue::StagedQueue(const Rail& proven, int numa_node)
    : device_(proven.device()),
      port_(proven.shape().port),
      pkey_index_(proven.shape().pkey_index),
      path_(proven.path()) {
  staging_.emplace(kStagingBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON);
  allocate_near(staging_->data(), kStagingBytes, numa_node);
  uint64_t start = staging_->address();
  registration_.emplace(device_, Registration::Request{-1, start, kStagingBytes, start, IBV_ACCESS_LOCAL_WRITE});
  fill_table({kFrameBytes, kDepth, kMessageFrames, kTimeoutMs, staging_->data()});
}

farbuf_handle StagedQueue::create() {
  // The queue needs one slot per frame, since a message may be a single frame.
  rail_.emplace(device_, Rail::Shape{port_, 1, kDepth, 0, kDepth, pkey_index_});
  if (rail_->shape().depth < kDepth || rail_->largest_message() < kMessageFrames * kFrameBytes) {
    throw Error(Code::Device, "the device's queues or messages are too short for staging");
  }
  path_.sequence = std::random_device{}() & kSequenceMask;
  Address address{kVersion, rail_->numbers().front(), path_.sequence};
  farbuf_handle handle{sizeof address, {}};
  std::memcpy(handle.bytes, &address, sizeof address);
  return handle;
}

void StagedQueue::connect(const farbuf_handle& peer) {
  Address address;
  std::memcpy(&address, peer.bytes, sizeof address);
  if (peer.length != sizeof address || address.version != kVersion) {
    throw Error(Code::Protocol, "the peer's staging queue is of another version");
  }
  path_.peer_queue_pairs = {address.queue_pair};
  path_.peer_sequence = address.sequence;
  rail().connect(path_);
}

void StagedQueue::send(uint64_t address, uint32_t length) {
  ibv_sge piece{address, length, registration_->local_key()};
  ibv_send_wr request{
      .wr_id = kSend, .sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
  rail().post(0, &request);
}

void StagedQueue::receive(uint64_t address, uint32_t length) {
  ibv_sge piece{address, length, registration_->local_key()};
  ibv_recv_wr request{kReceive, nullptr, &piece, 1};
  rail().post_receive(0, &request);
}

void StagedQueue::poll(farbuf_completions& done) {
  std::array<ibv_wc, 64> room;
  for (const ibv_wc& completion : rail().poll(room)) {
    if (completion.status != IBV_WC_SUCCESS) {
      done.receive_failed = completion.wr_id == kReceive;
      throw Error(Code::Device, rail().describe(completion));
    }
    (completion.wr_id == kSend ? done.sent : done.received)++;
  }
}

Rail& StagedQueue::rail() {
  if (!rail_) throw Error(Code::Device, "the queue pair was closed (" + path_.label + ")");
  return *rail_;
}

void StagedQueue::destroy() {
  if (rail_) rail_->close();
  rail_.reset();
}

void StagedQueue::free_resources() {
  if (registration_) registration_->release();
  registration_.reset();
  staging_.reset();
  device_.reset();
}

}  // namespace farbuf::verbs
