#include "verbs/rail.h"

#include <algorithm>
#include <bit>

namespace farbuf::verbs {
namespace {

constexpr uint8_t kRetries = 7, kHopLimit = 64, kRnrTimer = 12;

Rail::Shape within_limits(Rail::Shape shape, const ibv_device_attr& limits) {
  shape.depth = std::min<unsigned>({shape.depth, unsigned(limits.max_qp_wr), limits.max_cqe / shape.queue_pairs});
  if (shape.depth < 2) throw Error(Code::Device, "the device's queues are too short");
  return shape;
}

// 256 bytes is IBV_MTU_256 (1), and each doubling adds one.
ibv_mtu mtu_code(unsigned bytes) { return static_cast<ibv_mtu>(std::countr_zero(bytes) - 7); }

}  // namespace

Rail::Rail(std::shared_ptr<Device> device, const Shape& wanted)
    : device_(std::move(device)),
      shape_(within_limits(wanted, device_->limits())),
      largest_message_(device_->port(wanted.port).max_msg_sz),
      channel_(check(api().create_channel(device_->context()), "make a completion channel"), api().destroy_channel),
      completions_(check(api().create_cq(device_->context(),
                                         static_cast<int>((shape_.depth + shape_.receives) * shape_.queue_pairs),
                                         nullptr, channel_.get(), 0),
                         "make a completion queue"),
                   api().destroy_cq) {
  ibv_qp_attr init{};
  init.qp_state = IBV_QPS_INIT;
  init.port_num = static_cast<uint8_t>(shape_.port);
  init.pkey_index = static_cast<uint16_t>(shape_.pkey_index);
  init.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  while (queue_pairs_.size() < shape_.queue_pairs) {
    ibv_qp* made = queue_pairs_.emplace_back(create_queue_pair(), api().destroy_qp).get();
    check(api().modify_qp(made, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
          "move a queue pair to INIT");
  }
}

// The verbs API cannot report a device's limit on inline data, so halve the requested size until it is accepted.
ibv_qp* Rail::create_queue_pair() {
  for (;; shape_.inline_bytes /= 2) {
    ibv_qp_init_attr attributes{};
    attributes.send_cq = attributes.recv_cq = completions_.get();
    attributes.cap = {shape_.depth, std::max(shape_.receives, 1u), 1, 1, shape_.inline_bytes};
    attributes.qp_type = IBV_QPT_RC;
    ibv_qp* made = api().create_qp(device_->domain(), &attributes);
    if (made || shape_.inline_bytes == 0) return check(made, "make a queue pair");
  }
}

std::vector<uint32_t> Rail::numbers() const {
  std::vector<uint32_t> numbers;
  for (const auto& queue_pair : queue_pairs_) numbers.push_back(queue_pair->qp_num);
  return numbers;
}

void Rail::connect(const Path& path) {
  path_ = path;
  if (path.peer_queue_pairs.size() != queue_pairs_.size()) {
    throw Error(Code::Protocol, "the peer made a different number of queue pairs");
  }
  ibv_qp_attr it{};
  it.path_mtu = mtu_code(path.mtu);
  it.rq_psn = path.peer_sequence;
  it.sq_psn = path.sequence;
  it.max_dest_rd_atomic = static_cast<uint8_t>(std::min(device_->limits().max_qp_rd_atom, 128));
  it.max_rd_atomic = static_cast<uint8_t>(std::min<unsigned>(path.reads, device_->limits().max_qp_init_rd_atom));
  it.min_rnr_timer = kRnrTimer;
  it.timeout = static_cast<uint8_t>(path.ack_timeout);
  it.retry_cnt = it.rnr_retry = kRetries;
  it.ah_attr.port_num = static_cast<uint8_t>(shape_.port);
  it.ah_attr.dlid = path.peer_lid;
  it.ah_attr.sl = static_cast<uint8_t>(path.service_level);
  if (path.gid_index >= 0) {
    it.ah_attr.is_global = 1;
    it.ah_attr.grh = {path.peer_gid, 0, static_cast<uint8_t>(path.gid_index), kHopLimit,
                      static_cast<uint8_t>(path.traffic_class)};
  }
  constexpr int kToReceive = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  constexpr int kToSend =
      IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
  for (size_t index = 0; index < queue_pairs_.size(); index++) {
    it.dest_qp_num = path.peer_queue_pairs[index];
    it.qp_state = IBV_QPS_RTR;
    check(api().modify_qp(queue_pairs_[index].get(), &it, kToReceive),
          "move a queue pair to RTR (" + path_.label + ")");
    it.qp_state = IBV_QPS_RTS;
    check(api().modify_qp(queue_pairs_[index].get(), &it, kToSend), "move a queue pair to RTS (" + path_.label + ")");
  }
}

ibv_qp* Rail::queue_pair_at(unsigned index) const {
  if (index >= queue_pairs_.size()) throw Error(Code::PeerLost, "the queue pairs were closed");
  return queue_pairs_[index].get();
}

void Rail::post(unsigned queue_pair, ibv_send_wr* chain) {
  ibv_send_wr* refused;
  if (int number = ibv_post_send(queue_pair_at(queue_pair), chain, &refused))
    check(number, "post a request (" + path_.label + ")");
}

void Rail::post_receive(unsigned queue_pair, ibv_recv_wr* chain) {
  ibv_recv_wr* refused;
  if (int number = ibv_post_recv(queue_pair_at(queue_pair), chain, &refused))
    check(number, "post a receive (" + path_.label + ")");
}

void Rail::post_bind(ibv_mw* window, ibv_mw_bind& request) {
  check(ibv_bind_mw(queue_pair_at(0), window, &request), "bind a memory window");
}

std::span<ibv_wc> Rail::poll(std::span<ibv_wc> room) {
  int count = ibv_poll_cq(completions_.get(), static_cast<int>(room.size()), room.data());
  if (count < 0) throw Error(Code::Device, "cannot poll for completions (" + path_.label + ")");
  return room.first(count);
}

std::string Rail::describe(const ibv_wc& failed) const {
  return std::string(api().status_text(failed.status)) + ", status " + std::to_string(failed.status) +
         ", vendor error " + std::to_string(failed.vendor_err) + " (" + path_.label + ")";
}

void Rail::arm() { check(ibv_req_notify_cq(completions_.get(), 0), "ask for a completion event"); }

void Rail::acknowledge() {
  ibv_cq* queue;
  void* context;
  check(api().get_cq_event(channel_.get(), &queue, &context), "read a completion event");
  api().ack_cq_events(queue, 1);
}

void Rail::shut() {
  for (auto& queue_pair : queue_pairs_) stuck_ |= api().destroy_qp(queue_pair.release()) != 0;
  queue_pairs_.clear();
  if (stuck_) throw Error(Code::Device, "cannot destroy a queue pair (" + path_.label + ")");
}

void Rail::close() {
  shut();
  completions_.reset();
  channel_.reset();
  device_.reset();
}

}  // namespace farbuf::verbs
