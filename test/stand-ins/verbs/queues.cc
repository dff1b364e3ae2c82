// A write is acknowledged at once, but lands only when a read follows it on its queue pair, as PCIe allows.
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "stand_in.h"

namespace stand_in {
namespace {

constexpr uint32_t kMostInline = 64, kFaultyLength = 65536;

struct CompletionChannel : ibv_comp_channel {
  ibv_cq* queue;
};

struct Completion {
  ibv_wc entry;
  // How many send queue slots are freed when this completion is polled.
  unsigned slots;
};

struct Completions : ibv_cq {
  std::deque<Completion> entries;
  bool armed = false;
  unsigned unacknowledged = 0;
};

struct QueuePair : ibv_qp {
  ibv_qp_cap capacity;
  ibv_qp_attr path;
  uint32_t first_sequence;
  uint16_t pkey_index;
  unsigned used_slots = 0, unsignalled = 0;
  bool silenced = false;
  std::deque<std::pair<uint64_t, ibv_sge>> receives;
  std::deque<std::pair<uint8_t*, std::vector<uint8_t>>> unlanded;

  void land() {
    for (const auto& [target, bytes] : unlanded) std::memcpy(target, bytes.data(), bytes.size());
    unlanded.clear();
  }
};

auto& queue_pairs = *new std::map<uint32_t, QueuePair*>;
uint32_t last_number = 0x100;
uint64_t faults = 0;

bool addresses(const QueuePair& from, const QueuePair& to) {
  return from.path.dest_qp_num == to.qp_num &&
         destination_of(number_of(from.context), from.path.ah_attr) == number_of(to.context);
}

QueuePair* peer_of(const QueuePair& from, uint32_t length) {
  auto found = queue_pairs.find(from.path.dest_qp_num);
  if (found == queue_pairs.end()) return nullptr;
  QueuePair& to = *found->second;
  bool agreed = to.path.path_mtu == from.path.path_mtu && to.path.rq_psn == from.first_sequence;
  bool fits = std::min(length, 128u << from.path.path_mtu) <= setting("FAKE_VERBS_WIRE_MTU", 4096);
  bool ready = to.state == IBV_QPS_RTR || to.state == IBV_QPS_RTS;
  uint64_t partition = setting("FAKE_VERBS_PKEY_INDEX", 0);
  bool admitted = from.pkey_index == partition && to.pkey_index == partition;
  return ready && admitted && agreed && fits && addresses(from, to) && addresses(to, from) ? &to : nullptr;
}

void add_completion(ibv_cq* handle, const QueuePair& owner, uint64_t id, ibv_wc_status status, unsigned slots) {
  auto& queue = *static_cast<Completions*>(handle);
  if (queue.entries.size() >= static_cast<size_t>(queue.cqe)) violation("a completion queue overran");
  ibv_wc entry{};
  entry.wr_id = id;
  entry.status = status;
  entry.qp_num = owner.qp_num;
  queue.entries.push_back({entry, slots});
  if (queue.armed) ::eventfd_write(queue.channel->fd, 1);
  queue.armed = false;
}

ibv_wc_status deliver(QueuePair& to, const uint8_t* bytes, uint32_t length) {
  if (to.receives.empty()) violation("a message was sent before its receive was posted");
  auto [id, room] = to.receives.front();
  to.receives.pop_front();
  uint8_t* there = translate(to.pd, room.lkey, room.addr, room.length, IBV_ACCESS_LOCAL_WRITE).bytes;
  if (!there || room.length < length) violation("a receive is too short for its message, or is not registered");
  std::memcpy(there, bytes, length);
  add_completion(to.recv_cq, to, id, IBV_WC_SUCCESS, 0);
  return IBV_WC_SUCCESS;
}

ibv_wc_status execute(QueuePair& from, const ibv_send_wr& request) {
  if (from.state == IBV_QPS_ERR) return IBV_WC_WR_FLUSH_ERR;
  const ibv_sge& piece = *request.sg_list;
  bool writes = request.opcode != IBV_WR_RDMA_READ;
  if (piece.length > setting("FAKE_VERBS_MAX_MESSAGE", 1 << 30)) return IBV_WC_LOC_LEN_ERR;
  uint8_t* here =
      request.send_flags & IBV_SEND_INLINE
          ? reinterpret_cast<uint8_t*>(piece.addr)
          : translate(from.pd, piece.lkey, piece.addr, piece.length, writes ? 0 : IBV_ACCESS_LOCAL_WRITE).bytes;
  if (!here) return IBV_WC_LOC_PROT_ERR;
  QueuePair* to = peer_of(from, piece.length);
  if (!to) return IBV_WC_RETRY_EXC_ERR;
  if (!setting("FAKE_VERBS_FAULTS", 0)) faults = 0;
  if (piece.length >= kFaultyLength && faults < setting("FAKE_VERBS_FAULTS", 0)) {
    faults++;
    return IBV_WC_RETRY_EXC_ERR;
  }
  if (request.opcode == IBV_WR_SEND) return deliver(*to, here, piece.length);
  auto [there, region] = translate(to->pd, request.wr.rdma.rkey, request.wr.rdma.remote_addr, piece.length,
                                   writes ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ);
  if (!there) {
    to->state = IBV_QPS_ERR;
    return IBV_WC_REM_ACCESS_ERR;
  }
  if (writes) {
    // With relaxed ordering a write may pass the ones before it.
    auto place = region->access & IBV_ACCESS_RELAXED_ORDERING ? from.unlanded.begin() : from.unlanded.end();
    from.unlanded.emplace(place, there, std::vector(here, here + piece.length));
  } else {
    from.land();
    std::memcpy(here, there, piece.length);
  }
  return IBV_WC_SUCCESS;
}

int post_send(ibv_qp* handle, ibv_send_wr* chain, ibv_send_wr** refused) {
  std::this_thread::sleep_for(std::chrono::milliseconds(setting("FAKE_VERBS_DELAY_MS", 0)));
  std::lock_guard lock(mutex);
  auto& from = *static_cast<QueuePair*>(handle);
  unsigned requests = 0, signalled = 0, inlined = 0;
  uint64_t bytes = 0;
  for (*refused = chain; *refused; *refused = (*refused)->next) {
    const ibv_send_wr& request = **refused;
    uint32_t length = request.sg_list->length;
    bool is_inline = request.send_flags & IBV_SEND_INLINE, signals = request.send_flags & IBV_SEND_SIGNALED;
    if (from.state != IBV_QPS_RTS && from.state != IBV_QPS_ERR) return EINVAL;
    if (is_inline && (request.opcode != IBV_WR_RDMA_WRITE || length > from.capacity.max_inline_data)) return EINVAL;
    if (from.used_slots == from.capacity.max_send_wr) return ENOMEM;
    from.used_slots++, from.unsignalled++;
    requests++, signalled += signals, inlined += is_inline, bytes += length;
    if ((from.silenced |= length >= kFaultyLength && setting("FAKE_VERBS_SILENT", 0))) continue;
    ibv_wc_status status = execute(from, request);
    if (status != IBV_WC_SUCCESS) from.state = IBV_QPS_ERR;
    if (signals || status != IBV_WC_SUCCESS)
      add_completion(from.send_cq, from, request.wr_id, status, std::exchange(from.unsignalled, 0));
  }
  std::string line = "post " + std::string(from.context->device->name);
  for (uint64_t number : std::initializer_list<uint64_t>{from.qp_num, requests, signalled, inlined, bytes}) {
    line += " " + std::to_string(number);
  }
  trace(line);
  if (queue_pairs.contains(from.path.dest_qp_num))
    trace("cross " + std::string(from.context->device->name) + " " +
          queue_pairs[from.path.dest_qp_num]->context->device->name + " " + std::to_string(bytes));
  return 0;
}

int post_bind(ibv_qp* handle, ibv_mw* window, ibv_mw_bind* request) {
  std::lock_guard lock(mutex);
  auto& from = *static_cast<QueuePair*>(handle);
  if (from.state != IBV_QPS_RTS || from.pd != window->pd) return EINVAL;
  if (from.used_slots == from.capacity.max_send_wr) return ENOMEM;
  if (int number = bind_window(window, request->bind_info)) return number;
  from.used_slots++;
  add_completion(from.send_cq, from, request->wr_id, IBV_WC_SUCCESS, 1);
  return 0;
}

int post_recv(ibv_qp* handle, ibv_recv_wr* chain, ibv_recv_wr** refused) {
  std::lock_guard lock(mutex);
  auto& it = *static_cast<QueuePair*>(handle);
  for (*refused = chain; *refused; *refused = (*refused)->next) {
    if (it.receives.size() == it.capacity.max_recv_wr) return ENOMEM;
    it.receives.emplace_back((*refused)->wr_id, *(*refused)->sg_list);
  }
  return 0;
}

int poll_cq(ibv_cq* handle, int room, ibv_wc* entries) {
  std::lock_guard lock(mutex);
  auto& waiting = static_cast<Completions*>(handle)->entries;
  int count = 0;
  for (; count < room && !waiting.empty(); waiting.pop_front()) {
    entries[count++] = waiting.front().entry;
    queue_pairs.at(waiting.front().entry.qp_num)->used_slots -= waiting.front().slots;
  }
  return count;
}

int request_event(ibv_cq* handle, int) {
  std::lock_guard lock(mutex);
  static_cast<Completions*>(handle)->armed = true;
  return 0;
}

}  // namespace

void land_writes() {
  for (const auto& entry : queue_pairs) entry.second->land();
}

void install_data_path(ibv_context_ops& ops) {
  ops.post_send = post_send;
  ops.post_recv = post_recv;
  ops.bind_mw = post_bind;
  ops.poll_cq = poll_cq;
  ops.req_notify_cq = request_event;
}

}  // namespace stand_in

using namespace stand_in;

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return new CompletionChannel{{context, ::eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE), 0}, nullptr};
}

int ibv_destroy_comp_channel(ibv_comp_channel* handle) {
  auto* channel = static_cast<CompletionChannel*>(handle);
  if (channel->queue) violation("a channel was destroyed before its completion queue");
  ::close(channel->fd);
  delete channel;
  return 0;
}

ibv_cq* ibv_create_cq(ibv_context*, int entries, void*, ibv_comp_channel* channel, int) {
  auto* queue = new Completions{};
  queue->context = channel->context;
  queue->channel = channel;
  queue->cqe = entries;
  return static_cast<CompletionChannel*>(channel)->queue = queue;
}

int ibv_destroy_cq(ibv_cq* handle) {
  std::lock_guard lock(mutex);
  auto* queue = static_cast<Completions*>(handle);
  if (queue->unacknowledged) violation("a completion queue was destroyed with events unacknowledged");
  for (const auto& entry : queue_pairs) {
    if (entry.second->send_cq == queue) violation("a completion queue was destroyed before its queue pairs");
  }
  static_cast<CompletionChannel*>(queue->channel)->queue = nullptr;
  delete queue;
  return 0;
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** queue, void** context) {
  eventfd_t one;
  if (::eventfd_read(channel->fd, &one) != 0) return -1;
  std::lock_guard lock(mutex);
  *context = nullptr;
  static_cast<Completions*>(*queue = static_cast<CompletionChannel*>(channel)->queue)->unacknowledged++;
  return 0;
}

void ibv_ack_cq_events(ibv_cq* queue, unsigned count) {
  std::lock_guard lock(mutex);
  static_cast<Completions*>(queue)->unacknowledged -= count;
}

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* wanted) {
  std::lock_guard lock(mutex);
  bool too_deep = wanted->cap.max_send_wr > setting("FAKE_VERBS_MAX_REQUESTS", 32768);
  if (wanted->qp_type != IBV_QPT_RC || too_deep || wanted->cap.max_inline_data > kMostInline)
    return refuse<ibv_qp>(EINVAL);
  auto on_this_nic = [&](const auto& entry) { return entry.second->context->device == domain->context->device; };
  if (uint64_t(std::ranges::count_if(queue_pairs, on_this_nic)) >= setting("FAKE_VERBS_MAX_QUEUE_PAIRS", 1 << 17))
    return refuse<ibv_qp>(ENOMEM);
  auto* made = new QueuePair{};
  made->context = domain->context;
  made->pd = domain;
  made->send_cq = wanted->send_cq;
  made->recv_cq = wanted->recv_cq;
  made->capacity = wanted->cap;
  made->qp_num = ++last_number;
  trace("create " + std::to_string(made->qp_num));
  return queue_pairs[made->qp_num] = made;
}

int ibv_modify_qp(ibv_qp* handle, ibv_qp_attr* change, int) {
  std::lock_guard lock(mutex);
  auto& it = *static_cast<QueuePair*>(handle);
  if (change->qp_state != it.state + 1) return EINVAL;
  if (change->qp_state == IBV_QPS_INIT) it.pkey_index = change->pkey_index;
  if (change->qp_state == IBV_QPS_RTR) {
    if (change->path_mtu > mtu_of(number_of(it.context)) || change->max_dest_rd_atomic > 16) return EINVAL;
    if (change->ah_attr.is_global && is_foreign_gid(change->ah_attr.grh.sgid_index)) return ENODEV;
    it.path = *change;
    trace("connect " + std::string(it.context->device->name) + " " + std::to_string(128 << change->path_mtu) + " " +
          std::to_string(change->ah_attr.sl) + " " + std::to_string(change->ah_attr.grh.traffic_class));
  }
  if (change->qp_state == IBV_QPS_RTS) {
    if (change->max_rd_atomic < 1 || change->max_rd_atomic > 16) return EINVAL;
    it.first_sequence = change->sq_psn;
  }
  it.state = change->qp_state;
  return 0;
}

int ibv_destroy_qp(ibv_qp* handle) {
  std::lock_guard lock(mutex);
  auto* it = static_cast<QueuePair*>(handle);
  it->land();
  std::erase_if(static_cast<Completions*>(it->send_cq)->entries,
                [&](const Completion& completion) { return completion.entry.qp_num == it->qp_num; });
  queue_pairs.erase(it->qp_num);
  trace("destroy " + std::to_string(it->qp_num));
  delete it;
  return 0;
}
