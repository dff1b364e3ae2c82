// libibverbs' queues on the software NIC. A post returns when its requests have completed, so no event is ever raised.
#include <sys/eventfd.h>
#include <unistd.h>

#include <deque>

#include "fabric.h"

using namespace fabric;

namespace {

struct Completions : ibv_cq {
  std::deque<ibv_wc> entries;
};

struct QueuePair : ibv_qp {
  explicit QueuePair(ibv_pd* domain) : ibv_qp{}, endpoint(domain) {}
  Endpoint endpoint;
  Path path{};
};

ibv_wc_status status_of(Syndrome syndrome) {
  if (syndrome == kLocalProtection) return IBV_WC_LOC_PROT_ERR;
  if (syndrome == kRemoteAccess) return IBV_WC_REM_ACCESS_ERR;
  return syndrome == kFlushed ? IBV_WC_WR_FLUSH_ERR : IBV_WC_RETRY_EXC_ERR;
}

int post_send(ibv_qp* handle, ibv_send_wr* chain, ibv_send_wr**) {
  std::vector<Request> requests;
  for (const ibv_send_wr* it = chain; it; it = it->next) {
    requests.push_back({it->opcode == IBV_WR_RDMA_READ, false, false, it->sg_list->length, it->sg_list->lkey,
                        it->wr.rdma.rkey, it->sg_list->addr, it->wr.rdma.remote_addr});
  }
  Outcome outcome = static_cast<QueuePair*>(handle)->endpoint.execute(requests);
  for (size_t index = 0; chain; chain = chain->next, index++) {
    ibv_wc entry{chain->wr_id, IBV_WC_SUCCESS};
    if (index >= outcome.count) entry.status = status_of(index == outcome.count ? outcome.syndrome : kFlushed);
    if (entry.status || chain->send_flags & IBV_SEND_SIGNALED)
      static_cast<Completions*>(handle->send_cq)->entries.push_back(entry);
  }
  return 0;
}

int post_bind(ibv_qp* handle, ibv_mw* window, ibv_mw_bind* request) {
  int number = handle->state == IBV_QPS_RTS ? stand_in::bind_window(window, request->bind_info) : EINVAL;
  if (number == 0) static_cast<Completions*>(handle->send_cq)->entries.push_back({request->wr_id, IBV_WC_SUCCESS});
  return number;
}

int poll_cq(ibv_cq* handle, int room, ibv_wc* entries) {
  auto& waiting = static_cast<Completions*>(handle)->entries;
  int count = 0;
  for (; count < room && !waiting.empty(); waiting.pop_front()) entries[count++] = waiting.front();
  return count;
}

}  // namespace

// Called before a key is revoked. There is nothing to do, since this NIC checks each write's key as the write lands.
void stand_in::land_writes() {}

void stand_in::install_data_path(ibv_context_ops& ops) {
  ops.post_send = post_send;
  ops.post_recv = [](ibv_qp*, ibv_recv_wr*, ibv_recv_wr**) { return EOPNOTSUPP; };
  ops.bind_mw = post_bind;
  ops.poll_cq = poll_cq;
  ops.req_notify_cq = [](ibv_cq*, int) { return 0; };
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return new ibv_comp_channel{context, ::eventfd(0, EFD_CLOEXEC), 0};
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  ::close(channel->fd);
  delete channel;
  return 0;
}

ibv_cq* ibv_create_cq(ibv_context* context, int, void*, ibv_comp_channel*, int) { return new Completions{{context}}; }

int ibv_destroy_cq(ibv_cq* queue) {
  delete static_cast<Completions*>(queue);
  return 0;
}

int ibv_get_cq_event(ibv_comp_channel*, ibv_cq**, void**) { return -1; }
void ibv_ack_cq_events(ibv_cq*, unsigned) {}

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* wanted) {
  if (wanted->cap.max_inline_data > 0) return stand_in::refuse<ibv_qp>(EINVAL);
  auto* made = new QueuePair(domain);
  made->context = domain->context;
  made->send_cq = wanted->send_cq;
  made->qp_num = made->endpoint.number();
  return made;
}

int ibv_modify_qp(ibv_qp* handle, ibv_qp_attr* change, int) {
  auto& it = *static_cast<QueuePair*>(handle);
  if (change->qp_state != it.state + 1) return EINVAL;
  it.state = change->qp_state;
  if (it.state == IBV_QPS_RTR) {
    it.path = {change->dest_qp_num, 0, change->rq_psn, 128u << change->path_mtu,
               is_reachable(it.context, change->ah_attr)};
  } else if (it.state == IBV_QPS_RTS) {
    it.path.sequence = change->sq_psn;
    it.endpoint.connect(it.path, true);
  }
  return 0;
}

int ibv_destroy_qp(ibv_qp* handle) {
  delete static_cast<QueuePair*>(handle);
  return 0;
}
