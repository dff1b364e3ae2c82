// libibverbs, opened at run time. Posting and polling are inline in its header and need no symbol.
#pragma once

#include <infiniband/verbs.h>

#include "base/error.h"

namespace farbuf::verbs {

#define FARBUF_VERBS_FUNCTIONS(X)              \
  X(list_devices, ibv_get_device_list)         \
  X(free_devices, ibv_free_device_list)        \
  X(open_device, ibv_open_device)              \
  X(close_device, ibv_close_device)            \
  X(query_device, ibv_query_device)            \
  X(query_port, ibv_query_port)                \
  X(query_gids, _ibv_query_gid_table)          \
  X(alloc_pd, ibv_alloc_pd)                    \
  X(dealloc_pd, ibv_dealloc_pd)                \
  X(register_memory, ibv_reg_mr_iova2)         \
  X(deregister, ibv_dereg_mr)                  \
  X(create_channel, ibv_create_comp_channel)   \
  X(destroy_channel, ibv_destroy_comp_channel) \
  X(create_cq, ibv_create_cq)                  \
  X(destroy_cq, ibv_destroy_cq)                \
  X(get_cq_event, ibv_get_cq_event)            \
  X(ack_cq_events, ibv_ack_cq_events)          \
  X(create_qp, ibv_create_qp)                  \
  X(modify_qp, ibv_modify_qp)                  \
  X(destroy_qp, ibv_destroy_qp)                \
  X(status_text, ibv_wc_status_str)

struct Api {
#define FARBUF_MEMBER(ours, symbol) decltype(&::symbol) ours;
  FARBUF_VERBS_FUNCTIONS(FARBUF_MEMBER)
#undef FARBUF_MEMBER
  // Null before rdma-core 34.
  decltype(&::ibv_reg_dmabuf_mr) register_dmabuf;
};

// Throws if the library is absent or too old.
const Api& api();

// Both overloads throw if a call failed. This one takes an error number; the next takes a pointer, with errno set.
inline void check(int number, const std::string& action) {
  if (number) throw_errno(Code::Device, "cannot " + action, number < 0 ? errno : number);
}

template <typename T>
T* check(T* made, const char* action) {
  int number = errno;
  if (!made) throw_errno(number == ENOMEM ? Code::OutOfMemory : Code::Device, std::string("cannot ") + action, number);
  return made;
}

}  // namespace farbuf::verbs
