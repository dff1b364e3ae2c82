// The part of the verbs ABI that Apple's librdma offers, declared here so that building needs no SDK.
// Apple's layouts equal rdma-core's. Members that farbuf does not use are padding.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace farbuf::thunderbolt::ibv {

constexpr int kThunderbolt = 100;  // the value of Device::transport_type for a Thunderbolt device
constexpr int kPortActive = 4;
constexpr int kUnreliableConnection = 3;
constexpr int kLocalWrite = 1, kAllAccess = 7;
constexpr int kSend = 2;
constexpr unsigned kSignalled = 2;
enum QpState { kReset, kInit, kReadyToReceive, kReadyToSend };
enum Mask {
  kState = 1 << 0,
  kAccessFlags = 1 << 3,
  kPkeyIndex = 1 << 4,
  kPort = 1 << 5,
  kAddressVector = 1 << 7,
  kPathMtu = 1 << 8,
  kReceivePsn = 1 << 12,
  kSendPsn = 1 << 16,
  kCapabilities = 1 << 19,
  kDestinationQp = 1 << 20,
};

struct Pd;
struct Cq;

struct Device {
  void* ops[2];
  int node_type, transport_type;
};

struct alignas(8) Gid : std::array<uint8_t, 16> {};

struct DeviceAttr {
  uint8_t before[108];
  int max_qp, max_qp_wr, between[3], max_cq, max_cqe, max_mr, max_pd;
  uint64_t after[10];
  uint16_t max_pkeys;
  uint8_t local_ca_ack_delay, phys_port_cnt;
};

struct PortAttr {
  int state, max_mtu, active_mtu, gid_tbl_len;
  uint32_t between[4];
  uint16_t pkey_tbl_len, lid;
  uint8_t after[28];  // Apple's struct has 16 bytes here; the rest is room for newer libraries
};

struct Mr {
  void *context, *pd, *addr;
  size_t length;
  uint32_t handle, lkey, rkey;
};

struct Qp {
  void* before[6];
  uint32_t handle, qp_num;
};

struct QpCap {
  uint32_t max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data;
};

struct QpInitAttr {
  void* qp_context;
  Cq *send_cq, *recv_cq;
  void* srq;
  QpCap cap;
  int qp_type, sq_sig_all;
};

struct AhAttr {
  Gid dgid;
  uint32_t flow_label;
  uint8_t sgid_index, hop_limit, traffic_class, padding;
  uint16_t dlid;
  uint8_t sl, src_path_bits, static_rate, is_global, port_num;
};

struct QpAttr {
  int qp_state, cur_qp_state, path_mtu, path_mig_state;
  uint32_t qkey, rq_psn, sq_psn, dest_qp_num, qp_access_flags;
  QpCap cap;
  AhAttr ah_attr, alt_ah_attr;
  uint16_t pkey_index;
  uint8_t between[7], port_num, after[14];
};

struct Sge {
  uint64_t addr;
  uint32_t length, lkey;
};

struct RecvWr {
  uint64_t wr_id;
  RecvWr* next;
  Sge* sg_list;
  int num_sge;
};

struct SendWr {
  uint64_t wr_id;
  SendWr* next;
  Sge* sg_list;
  int num_sge, opcode;
  unsigned send_flags;
  uint8_t after[92];
};

struct Wc {
  uint64_t wr_id;
  int status, opcode;
  uint32_t vendor_err, byte_len;
  uint8_t after[24];
};

// Posting and polling are function pointers in the context, not exported symbols.
struct Context {
  Device* device;
  void* before[11];
  int (*poll_cq)(Cq*, int, Wc*);
  void* between[13];
  int (*post_send)(Qp*, SendWr*, SendWr**);
  int (*post_recv)(Qp*, RecvWr*, RecvWr**);
};

static_assert(sizeof(DeviceAttr) == 232 && sizeof(Mr) == 48 && sizeof(QpInitAttr) == 64 && sizeof(QpAttr) == 144);
static_assert(sizeof(Sge) == 16 && sizeof(RecvWr) == 32 && sizeof(SendWr) == 128 && sizeof(Wc) == 48);
static_assert(offsetof(Context, poll_cq) == 96 && offsetof(Context, post_send) == 208);
static_assert(offsetof(Mr, lkey) == 36 && offsetof(Qp, qp_num) == 52);

}  // namespace farbuf::thunderbolt::ibv
