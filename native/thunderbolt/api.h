#pragma once

#include "base/library.h"
#include "thunderbolt/abi.h"

namespace farbuf::thunderbolt {

// The functions that free a protection domain or close a device are left out on purpose. Calling them repeatedly
// exhausts the driver's resources until a reboot. Calling them while a cable is unplugged can deadlock in the kernel.
struct Api {
  Library library{"/usr/lib/librdma.dylib"};
  ibv::Device** (*get_device_list)(int*) = library["ibv_get_device_list"];
  void (*free_device_list)(ibv::Device**) = library["ibv_free_device_list"];
  const char* (*get_device_name)(ibv::Device*) = library["ibv_get_device_name"];
  ibv::Context* (*open_device)(ibv::Device*) = library["ibv_open_device"];
  int (*query_device)(ibv::Context*, ibv::DeviceAttr*) = library["ibv_query_device"];
  int (*query_port)(ibv::Context*, uint8_t, ibv::PortAttr*) = library["ibv_query_port"];
  int (*query_gid)(ibv::Context*, uint8_t, int, ibv::Gid*) = library["ibv_query_gid"];
  ibv::Pd* (*alloc_pd)(ibv::Context*) = library["ibv_alloc_pd"];
  ibv::Mr* (*reg_mr)(ibv::Pd*, void*, size_t, int) = library["ibv_reg_mr"];
  int (*dereg_mr)(ibv::Mr*) = library["ibv_dereg_mr"];
  ibv::Cq* (*create_cq)(ibv::Context*, int, void*, void*, int) = library["ibv_create_cq"];
  int (*destroy_cq)(ibv::Cq*) = library["ibv_destroy_cq"];
  ibv::Qp* (*create_qp)(ibv::Pd*, ibv::QpInitAttr*) = library["ibv_create_qp"];
  int (*modify_qp)(ibv::Qp*, ibv::QpAttr*, int) = library["ibv_modify_qp"];
  int (*query_qp)(ibv::Qp*, ibv::QpAttr*, int, ibv::QpInitAttr*) = library["ibv_query_qp"];
  int (*destroy_qp)(ibv::Qp*) = library["ibv_destroy_qp"];
  const char* (*wc_status_str)(int) = library["ibv_wc_status_str"];
};

inline const Api& api() { return loaded<Api>(); }

}  // namespace farbuf::thunderbolt
