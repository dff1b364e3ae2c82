#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "stand_in.h"

namespace stand_in {

std::recursive_mutex& mutex = *new std::recursive_mutex;

namespace {

constexpr uint64_t kMostDevices = 16;
ibv_device devices[kMostDevices];

// Returns the index of this host's RoCE v2 IPv4 GID. As on a ConnectX, the table has a v1 and a v2 entry for each
// address: link-local first, then other pods' addresses, then this host's.
int own_gid() { return 3 + 2 * static_cast<int>(setting("FAKE_VERBS_OTHER_PODS", 0)); }

uint64_t network_of(uint64_t nic) {
  return nic % setting("FAKE_VERBS_NETWORKS", setting("FAKE_VERBS_INFINIBAND", 0) ? 1 : 2);
}

ibv_gid gid_of(uint64_t nic, int index) {
  auto host = static_cast<uint8_t>(is_foreign_gid(index) ? 100 + index / 2 : nic + 1);
  if (index < 2) return {{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, host}};
  return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, 0, static_cast<uint8_t>(network_of(nic)), host}};
}

bool carries(uint64_t nic) {
  return setting("FAKE_VERBS_CUT", kNone) != nic && setting("FAKE_VERBS_DOWN", kNone) != nic;
}

}  // namespace

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text && *text ? std::strtoull(text, nullptr, 10) : otherwise;
}

void trace(const std::string& line) {
  if (const char* file = std::getenv("FAKE_VERBS_TRACE")) std::ofstream(file, std::ios::app) << line + "\n";
}

void violation(const char* rule) {
  std::fprintf(stderr, "stand-in libibverbs: %s\n", rule);
  std::abort();
}

uint64_t number_of(const ibv_context* context) { return context->device - devices; }

bool is_foreign_gid(int index) { return index >= 2 && index < own_gid() - 1; }

uint64_t destination_of(uint64_t nic, const ibv_ah_attr& address) {
  uint64_t infiniband = setting("FAKE_VERBS_INFINIBAND", 0);
  uint64_t there = (infiniband ? address.dlid : address.grh.dgid.raw[15]) - 1;
  if (there >= kMostDevices || network_of(nic) != network_of(there) || !carries(nic) || !carries(there)) return kNone;
  if (infiniband) return infiniband == 1 || address.is_global ? there : kNone;
  ibv_gid routable = gid_of(there, own_gid());
  bool routed = address.is_global && address.grh.sgid_index == own_gid();
  return routed && std::memcmp(&address.grh.dgid, &routable, sizeof routable) == 0 ? there : kNone;
}

ibv_mtu mtu_of(uint64_t nic) { return setting("FAKE_VERBS_SMALL_MTU", kNone) == nic ? IBV_MTU_1024 : IBV_MTU_4096; }

}  // namespace stand_in

using namespace stand_in;

ibv_device** ibv_get_device_list(int* count) {
  std::lock_guard lock(mutex);
  *count = static_cast<int>(std::min(kMostDevices, setting("FAKE_VERBS_DEVICES", 4)));
  auto** list = new ibv_device*[*count + 1]();
  for (int nic = 0; nic < *count; nic++) {
    list[nic] = &devices[nic];
    if (!devices[nic].name[0]) std::snprintf(devices[nic].name, sizeof devices[nic].name, "fake%d", nic);
    const char* root = std::getenv("FAKE_VERBS_ROOT");
    std::snprintf(devices[nic].ibdev_path, sizeof devices[nic].ibdev_path, "%s/sys/class/infiniband/fake%d",
                  root ? root : "", nic);
  }
  return list;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

ibv_context* ibv_open_device(ibv_device* device) {
  auto* context = new ibv_context{};
  context->device = device;
  install_data_path(context->ops);
  install_windows(context->ops);
  return context;
}

int ibv_close_device(ibv_context* context) {
  delete context;
  return 0;
}

int ibv_query_device(ibv_context*, ibv_device_attr* limits) {
  *limits = {};
  limits->max_mr_size = setting("FAKE_VERBS_MAX_REGISTRATION", UINT64_MAX);
  limits->max_qp_wr = static_cast<int>(setting("FAKE_VERBS_MAX_REQUESTS", 32768));
  limits->max_mw = setting("FAKE_VERBS_WINDOWS", 1) ? 1 << 24 : 0;
  limits->max_cqe = 1 << 22;
  limits->max_qp_rd_atom = limits->max_qp_init_rd_atom = 16;
  limits->phys_port_cnt = 1;
  return 0;
}

int ibv_query_port(ibv_context* context, uint8_t number, _compat_ibv_port_attr* result) {
  if (number != 1) return EINVAL;
  uint64_t nic = number_of(context), infiniband = setting("FAKE_VERBS_INFINIBAND", 0);
  auto* port = reinterpret_cast<ibv_port_attr*>(result);
  port->state = setting("FAKE_VERBS_DOWN", kNone) == nic ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
  port->active_mtu = mtu_of(nic);
  port->gid_tbl_len = 255;
  port->max_msg_sz = static_cast<uint32_t>(setting("FAKE_VERBS_MAX_MESSAGE", 1 << 30));
  port->link_layer = infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
  port->lid = static_cast<uint16_t>(infiniband ? nic + 1 : 0);
  port->flags = infiniband == 2 ? IBV_QPF_GRH_REQUIRED : 0;
  return 0;
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t room, uint32_t, size_t) {
  bool infiniband = setting("FAKE_VERBS_INFINIBAND", 0);
  uint32_t count = infiniband ? 1 : own_gid() + 1;
  if (room < count) return -EINVAL;
  for (uint32_t index = 0; index < count; index++) {
    auto type = infiniband ? IBV_GID_TYPE_IB : index % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
    entries[index] = {gid_of(number_of(context), static_cast<int>(index)), index, 1, type, 0};
  }
  return count;
}

ibv_pd* ibv_alloc_pd(ibv_context* context) { return new ibv_pd{context, 0}; }

int ibv_dealloc_pd(ibv_pd* domain) {
  delete domain;
  return 0;
}

const char* ibv_wc_status_str(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_LOC_LEN_ERR:
      return "local length error";
    case IBV_WC_LOC_PROT_ERR:
      return "local protection error";
    case IBV_WC_WR_FLUSH_ERR:
      return "Work Request Flushed Error";
    case IBV_WC_REM_ACCESS_ERR:
      return "remote access error";
    case IBV_WC_RETRY_EXC_ERR:
      return "transport retry counter exceeded";
    default:
      return "unknown";
  }
}
