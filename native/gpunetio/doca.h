// The part of DOCA GPUNetIO's open-source host library that farbuf uses, with the ABI of versions 3 and 4.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/library.h"

namespace farbuf::gpunetio::doca {

using Result = int;

struct Gpu;
struct Nic;
struct Pair;
struct ExportedPair;
struct Address;
struct Attributes;

enum Doorbell : int { kAuto, kByProxy, kByGpu };
enum State : int { kReset, kInit, kReadyToReceive, kReadyToSend, kError };
enum AddressType : int { kIpv4, kIpv6, kInfinibandGlobal, kInfinibandLocal };

// The masks that say which attributes to apply when a queue pair enters each state.
constexpr int kInitMask = 0x8037, kReadyToReceiveMask = 0x245a8, kReadyToSendMask = 0x13a20, kErrorMask = 0x20;

struct Gid {
  uint8_t bytes[16];
};

// Mirrors doca_gpu_verbs_qp_init_attr_hl. The fields that farbuf does not name stay zero, which is their default.
struct InitAttributes {
  Gpu* gpu;
  Nic* nic;
  void* domain;
  uint16_t depth;
  Doorbell doorbell;
  uint8_t rest[32];
};
static_assert(sizeof(InitAttributes) == 64 && offsetof(InitAttributes, doorbell) == 28);

// Mirrors doca_gpu_verbs_qp_hl.
struct Bundle {
  uint8_t before[32];
  Pair* pair;
  uint8_t between[40];
  Doorbell doorbell;
  ExportedPair* exported;
};
static_assert(sizeof(Bundle) == 96 && offsetof(Bundle, doorbell) == 80);

// clang-format off
// Each row has farbuf's name for a function, the exported symbol, and its parameters.
#define FARBUF_DOCA_FUNCTIONS(X) \
  X(version, doca_gpu_verbs_get_library_version, (uint32_t*)) \
  X(accepts_device_code, doca_gpu_verbs_check_device_code_compatibility, (uint32_t)) \
  X(accepts_host_code, doca_gpu_verbs_check_host_code_compatibility, (uint32_t)) \
  X(open_gpu, doca_gpu_create, (const char*, Gpu**)) \
  X(close_gpu, doca_gpu_destroy, (Gpu*)) \
  X(open_nic, doca_verbs_dev_open, (void*, Nic**)) \
  X(close_nic, doca_verbs_dev_close, (Nic*)) \
  X(create_bundle, doca_gpu_verbs_create_qp_hl, (InitAttributes*, Bundle**)) \
  X(destroy_bundle, doca_gpu_verbs_destroy_qp_hl, (Bundle*)) \
  X(pair_number, doca_verbs_qp_get_qpn, (const Pair*, uint32_t*)) \
  X(device_address, doca_gpu_verbs_get_qp_dev, (ExportedPair*, uint64_t*)) \
  X(ring_for_gpu, doca_gpu_verbs_cpu_proxy_progress, (ExportedPair*, bool*)) \
  X(modify, doca_verbs_qp_modify, (Pair*, Attributes*, int)) \
  X(create_address, doca_verbs_ah_attr_create, (Nic*, Address**)) \
  X(destroy_address, doca_verbs_ah_attr_destroy, (Address*)) \
  X(create_attributes, doca_verbs_qp_attr_create, (Attributes**)) \
  X(destroy_attributes, doca_verbs_qp_attr_destroy, (Attributes*))

// The fields of an address. DOCA sets each through a function named doca_verbs_ah_attr_set_NAME.
#define FARBUF_DOCA_ADDRESS_FIELDS(X) \
  X(addr_type, AddressType) X(gid, Gid) X(dlid, uint32_t) X(sgid_index, uint8_t) X(hop_limit, uint8_t) X(sl, uint8_t) \
  X(traffic_class, uint8_t)

// The fields of a queue pair. DOCA sets each through a function named doca_verbs_qp_attr_set_NAME.
#define FARBUF_DOCA_PAIR_FIELDS(X) \
  X(next_state, State) X(path_mtu, int) X(atomic_mode, int) X(rq_psn, uint32_t) X(sq_psn, uint32_t) \
  X(dest_qp_num, uint32_t) X(allow_remote_write, int) X(allow_remote_read, int) X(pkey_index, uint16_t) \
  X(port_num, uint16_t) X(ack_timeout, uint16_t) X(retry_cnt, uint16_t) X(rnr_retry, uint16_t) \
  X(min_rnr_timer, uint16_t) X(max_rd_atomic, uint8_t) X(max_dest_rd_atomic, uint8_t) X(ah_attr, Address*)
// clang-format on

struct Api {
  Library library;
#define FUNCTION(ours, symbol, parameters) Result(*ours) parameters = library[#symbol];
#define ADDRESS_FIELD(name, Type) Result (*set_##name)(Address*, Type) = library["doca_verbs_ah_attr_set_" #name];
#define PAIR_FIELD(name, Type) Result (*set_##name)(Attributes*, Type) = library["doca_verbs_qp_attr_set_" #name];
  FARBUF_DOCA_FUNCTIONS(FUNCTION)
  FARBUF_DOCA_ADDRESS_FIELDS(ADDRESS_FIELD)
  FARBUF_DOCA_PAIR_FIELDS(PAIR_FIELD)
#undef FUNCTION
#undef ADDRESS_FIELD
#undef PAIR_FIELD
  uint32_t library_version = 0;
};

// Versions are major << 16 | minor << 8 | patch.
std::string format_version(uint32_t version);

// Opens the library on first use. Throws NoPath if there is none, and Protocol if its version does not fit.
const Api& api();

// Throws "cannot <action>: <DOCA's name for the error>" unless the call succeeded.
void check(Result result, std::string_view action);

}  // namespace farbuf::gpunetio::doca
