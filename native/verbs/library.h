// libibverbs, opened at run time. Its functions that post and poll are inline in its header, so they need no symbol.
#pragma once

#include <infiniband/verbs.h>

#include "base/library.h"

namespace farbuf::verbs {

struct Api {
  Library library{"libibverbs.so.1"};
#define FUNCTION(ours, symbol) decltype(&::symbol) ours = library[#symbol]
  FUNCTION(list_devices, ibv_get_device_list);
  FUNCTION(free_devices, ibv_free_device_list);
  FUNCTION(open_device, ibv_open_device);
  FUNCTION(close_device, ibv_close_device);
  FUNCTION(query_device, ibv_query_device);
  FUNCTION(query_port, ibv_query_port);
  FUNCTION(query_gids, _ibv_query_gid_table);
  FUNCTION(alloc_pd, ibv_alloc_pd);
  FUNCTION(dealloc_pd, ibv_dealloc_pd);
  FUNCTION(register_memory, ibv_reg_mr_iova2);
  FUNCTION(deregister, ibv_dereg_mr);
  FUNCTION(create_channel, ibv_create_comp_channel);
  FUNCTION(destroy_channel, ibv_destroy_comp_channel);
  FUNCTION(create_cq, ibv_create_cq);
  FUNCTION(destroy_cq, ibv_destroy_cq);
  FUNCTION(get_cq_event, ibv_get_cq_event);
  FUNCTION(ack_cq_events, ibv_ack_cq_events);
  FUNCTION(create_qp, ibv_create_qp);
  FUNCTION(modify_qp, ibv_modify_qp);
  FUNCTION(destroy_qp, ibv_destroy_qp);
  FUNCTION(status_text, ibv_wc_status_str);
#undef FUNCTION
  // Null before rdma-core 34.
  decltype(&::ibv_reg_dmabuf_mr) register_dmabuf = library.optional("ibv_reg_dmabuf_mr");
};

inline const Api& api() { return loaded<Api>(); }

// Both overloads throw if a call failed: this one for a non-zero error number, and the next for a null pointer.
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
