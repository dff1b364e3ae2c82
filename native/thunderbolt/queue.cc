#include "thunderbolt/queue.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <random>

namespace farbuf::thunderbolt {
namespace {

// The values that the other end needs to connect to this queue pair. Format version 1.
struct Address {
  ibv::Gid gid;
  uint32_t pair, psn;
  uint16_t lid, mtu, version, reserved;
};

// These fields are packed into a request's wr_id, because a failed completion reports nothing but the wr_id.
struct WorkId {
  uint32_t length;
  uint16_t generation, sending;
};

constexpr uint32_t kLongestDrainMs = 1000;

uint32_t proof_word(uint32_t index) { return (index + 1) * 2654435761u; }

std::string ipv4_of(const ibv::Gid& gid) {
  return std::to_string(gid[12]) + "." + std::to_string(gid[13]) + "." + std::to_string(gid[14]) + "." +
         std::to_string(gid[15]);
}

}  // namespace

SafePages::SafePages(uint64_t size)
    : size_((size + kPageBytes - 1) / kPageBytes * kPageBytes),
      pages_(2 * size_ + kPageBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON),
      address_((pages_.address() + kPageBytes - 1) / kPageBytes * kPageBytes) {
  if (address_ % kAddressWrap + size_ > kAddressWrap) address_ += size_;
}

Queue::Queue(Port& port, QueueSettings settings) : port_(port), settings_(settings) {
  staging_.emplace(uint64_t{4} * settings.capacity * kFrameBytes);
}

Queue::~Queue() {
  if (attempt([&] { destroy(); }).ok()) free_resources();
}

farbuf_handle Queue::create() {
  state_ = port_.state();
  if (!state_.active) throw Error(Code::Device, port_.name() + " is down");
  if (!state_.gid_index) throw Error(Code::Device, port_.name() + " has no IPv4 address");
  if (!port_.reach(staging_->address()).bytes) port_.register_range(staging_->address(), staging_->size());
  if (!completions_)
    completions_ = api().create_cq(port_.context(), static_cast<int>(2 * settings_.capacity), nullptr, nullptr, 0);
  if (!completions_) port_.fail("make a completion queue");

  ibv::QpInitAttr wanted{.send_cq = completions_,
                         .recv_cq = completions_,
                         .cap = {settings_.capacity, settings_.capacity, 1, 1, 0},
                         .qp_type = ibv::kUnreliableConnection};
  if (!(pair_ = api().create_qp(port_.domain(), &wanted))) port_.fail("make a queue pair");
  generation_++;
  ibv::QpAttr granted{};
  if (int result = api().query_qp(pair_, &granted, ibv::kCapabilities, &wanted))
    port_.fail("read a queue pair", result);
  if (uint32_t depth = std::min(granted.cap.max_send_wr, granted.cap.max_recv_wr); depth < settings_.capacity) {
    throw Error(Code::Device, port_.name() + " holds only " + std::to_string(depth * kFrameBytes) +
                                  " bytes, less than the option inFlightKiB");
  }
  modify({.qp_state = ibv::kInit, .qp_access_flags = ibv::kAllAccess, .port_num = state_.number},
         ibv::kState | ibv::kPkeyIndex | ibv::kPort | ibv::kAccessFlags, "start a queue pair");

  first_psn_ = std::random_device()() & 0xffffff;
  Address address{state_.gid, pair_->qp_num, first_psn_, state_.lid, static_cast<uint16_t>(state_.mtu), 1, 0};
  farbuf_handle handle{sizeof address};
  std::memcpy(handle.bytes, &address, sizeof address);
  return handle;
}

void Queue::connect(const farbuf_handle& handle) {
  Address peer;
  std::memcpy(&peer, handle.bytes, sizeof peer);
  if (!pair_ || handle.length != sizeof peer || peer.version != 1)
    throw Error(Code::Protocol, "the peer's queue has an unknown address");
  int wanted_mtu = std::countr_zero(settings_.mtu_bytes) - 7;  // as an ibv_mtu, where 1 is 256 bytes and 2 is 512
  ibv::AhAttr path{.dgid = peer.gid,
                   .sgid_index = *state_.gid_index,
                   .hop_limit = 1,
                   .dlid = peer.lid,
                   .is_global = 1,
                   .port_num = state_.number};
  modify({.qp_state = ibv::kReadyToReceive,
          .path_mtu = std::min({wanted_mtu, state_.mtu, int{peer.mtu}}),
          .rq_psn = peer.psn,
          .dest_qp_num = peer.pair,
          .ah_attr = path},
         ibv::kState | ibv::kAddressVector | ibv::kPathMtu | ibv::kDestinationQp | ibv::kReceivePsn,
         "reach " + ipv4_of(peer.gid));
  modify({.qp_state = ibv::kReadyToSend, .sq_psn = first_psn_}, ibv::kState | ibv::kSendPsn,
         "ready a queue pair to send");
}

void Queue::modify(ibv::QpAttr attributes, int mask, const std::string& action) {
  if (int result = api().modify_qp(pair_, &attributes, mask)) port_.fail(action, result);
}

// Destroy the pair directly: moving it to the error or reset state first can break unmapping, or panic the Mac.
void Queue::destroy() {
  std::lock_guard lock(port_.queues_mutex);
  if (!pair_) return;
  if (int result = api().destroy_qp(pair_)) port_.fail("destroy a queue pair", result);
  pair_ = nullptr;
  // Drain the old pair's completions, which would take up room in the completion queue.
  for (ibv::Wc stale[64]; port_.context()->poll_cq(completions_, std::size(stale), stale) > 0;) continue;
}

// Apple requires this order of release: the queue pair (in destroy()), its memory, then its completion queue.
void Queue::free_resources() {
  if (!staging_) return;
  port_.forget(staging_->address(), staging_->size());
  staging_.reset();
  if (completions_ && port_.active()) api().destroy_cq(completions_);
}

void Queue::post(bool sending, uint64_t address, uint32_t length) {
  // Posting after the cable is unplugged can crash inside the library. Checking the port first makes that less likely.
  if (port_checked_.idle() > Milliseconds(1)) {
    if (!port_.active()) throw Error(Code::Device, port_.name() + " is down");
    port_checked_.touch();
  }
  Port::Reach reach = port_.reach(address);
  if (!pair_ || reach.bytes < length) throw Error(Code::Device, port_.name() + " cannot reach a message's memory");
  ibv::Sge memory{address, length, reach.key};
  auto id = std::bit_cast<uint64_t>(WorkId{length, static_cast<uint16_t>(generation_), sending});
  std::lock_guard lock(port_.queues_mutex);
  if (sending) {
    ibv::SendWr work{id, nullptr, &memory, 1, ibv::kSend, ibv::kSignalled, {}}, *refused;
    if (int result = port_.context()->post_send(pair_, &work, &refused)) port_.fail("send", result);
  } else {
    ibv::RecvWr work{id, nullptr, &memory, 1}, *refused;
    if (int result = port_.context()->post_recv(pair_, &work, &refused)) port_.fail("post a receive", result);
  }
}

void Queue::poll(farbuf_completions& done) {
  ibv::Wc all[128];
  std::unique_lock lock(port_.queues_mutex);
  int count = port_.context()->poll_cq(completions_, std::size(all), all);
  if (count < 0) port_.fail("read its completions");
  lock.unlock();
  for (int i = 0; i < count; i++) {
    auto id = std::bit_cast<WorkId>(all[i].wr_id);
    if (id.generation != static_cast<uint16_t>(generation_)) continue;
    if (all[i].status == 0 && (id.sending || all[i].byte_len == id.length)) {
      (id.sending ? done.sent : done.received)++;
      continue;
    }
    done.receive_failed = !id.sending;
    std::string how = all[i].status ? api().wc_status_str(all[i].status) : "the wrong length";
    throw Error(Code::Device, (id.sending ? "a send failed on " : "a message was lost or damaged on ") + port_.name() +
                                  " (" + how + ")");
  }
}

uint32_t* Queue::proof_words(bool sending) const {
  return reinterpret_cast<uint32_t*>(staging_->address() + (sending ? settings_.capacity * kFrameBytes : 0));
}

void Queue::expect_proof(uint32_t depth, uint32_t message_frames) {
  if (message_frames == 0 || message_frames > depth || depth > settings_.capacity)
    throw Error(Code::Invalid, "a proof does not fit its queue");
  // Let posted receives complete: destroying a queue pair with pending receives is suspected of panicking macOS.
  uint32_t drain_ms = std::min(settings_.timeout_ms / 20, kLongestDrainMs);
  fill_table({kFrameBytes, depth, message_frames, settings_.timeout_ms, reinterpret_cast<void*>(staging_->address()),
              drain_ms});
  proof_ = {};
  std::memset(proof_words(false), 0, proof_messages() * message_bytes());
  for (uint32_t i = 0; i < proof_messages(); i++)
    post(false, reinterpret_cast<uint64_t>(proof_words(false)) + i * message_bytes(), message_bytes());
}

void Queue::send_proof() {
  uint32_t* words = proof_words(true);
  for (uint32_t i = 0, count = proof_messages() * message_bytes() / 4; i < count; i++) words[i] = proof_word(i);
  for (uint32_t i = 0; i < proof_messages(); i++)
    post(true, reinterpret_cast<uint64_t>(words) + i * message_bytes(), message_bytes());
}

bool Queue::proven() {
  for (uint32_t before = UINT32_MAX; before != proof_.sent + proof_.received; poll(proof_))
    before = proof_.sent + proof_.received;
  if (proof_.sent < proof_messages() || proof_.received < proof_messages()) return false;
  if (std::memcmp(proof_words(false), proof_words(true), proof_messages() * message_bytes()) == 0) return true;
  throw Error(Code::Device, "test messages arrived damaged on " + port_.name());
}

}  // namespace farbuf::thunderbolt
