// A stand-in for libdoca_gpunetio_host. index.js lists its settings.
#include <bit>
#include <cstring>
#include <memory>
#include <optional>

#include "cuda/driver.h"
#include "gpunetio/doca.h"
#include "rings.h"

namespace farbuf::gpunetio::doca {

using stand_in::setting;
using stand_in::violation;

struct Gpu {
  int pairs = 0;
};

struct Nic {
  ibv_pd* domain;
  int pairs = 0;
};

#define FIELD(name, Type) std::optional<Type> name;
struct Address {
  FARBUF_DOCA_ADDRESS_FIELDS(FIELD)
};
struct Attributes {
  FARBUF_DOCA_PAIR_FIELDS(FIELD)
};
#undef FIELD

struct ExportedPair : fabric::Rings {
  using Rings::Rings;
};

struct Pair {
  Gpu* gpu;
  Nic* nic;
  std::unique_ptr<ExportedPair> rings;
  State state = kReset;
  fabric::Path path{};
};

namespace {

constexpr Result kNotSupported = 4, kInvalidValue = 6, kBadState = 18, kDriver = 21;

uint32_t version() { return static_cast<uint32_t>(setting("FAKE_DOCA_VERSION", 0x030000)); }

// Whether the mask includes all `needed` bits, and every attribute that it names has been set.
bool is_complete(const Attributes& it, int mask, int needed) {
  const bool set[] = {!!it.allow_remote_write,
                      !!it.allow_remote_read,
                      !!it.pkey_index,
                      !!it.min_rnr_timer,
                      !!it.port_num,
                      !!it.next_state,
                      false,
                      !!it.path_mtu,
                      !!it.rq_psn,
                      !!it.sq_psn,
                      !!it.dest_qp_num,
                      !!it.ack_timeout,
                      !!it.retry_cnt,
                      !!it.rnr_retry,
                      !!it.ah_attr,
                      !!it.atomic_mode,
                      !!it.max_rd_atomic,
                      !!it.max_dest_rd_atomic};
  for (size_t bit = 0; bit < std::size(set); bit++) {
    if (mask >> bit & 1 && !set[bit]) return false;
  }
  return (mask & needed) == needed;
}

bool is_reachable(const Nic& nic, const Address& it) {
  bool infiniband = setting("FAKE_VERBS_INFINIBAND", 0);
  if (infiniband ? it.addr_type < kInfinibandGlobal : it.addr_type != kIpv4) return false;
  ibv_ah_attr address{};
  std::memcpy(address.grh.dgid.raw, it.gid.value_or(Gid{}).bytes, sizeof(Gid));
  address.grh.sgid_index = it.sgid_index.value_or(0);
  address.dlid = static_cast<uint16_t>(it.dlid.value_or(0));
  address.is_global = it.addr_type != kInfinibandLocal;
  return fabric::is_reachable(nic.domain->context, address);
}

template <typename T>
Result return_new(T** out, T* made) {
  *out = made;
  return 0;
}

template <typename T>
Result dispose(T* it) {
  delete it;
  return 0;
}

}  // namespace

extern "C" {

#define DECLARE(ours, symbol, parameters) __attribute__((visibility("default"))) Result symbol parameters;
#define SETTER(symbol, Owner, name, Type)                                       \
  __attribute__((visibility("default"))) Result symbol(Owner* it, Type value) { \
    it->name = value;                                                           \
    return 0;                                                                   \
  }
#define ADDRESS_FIELD(name, Type) SETTER(doca_verbs_ah_attr_set_##name, Address, name, Type)
#define PAIR_FIELD(name, Type) SETTER(doca_verbs_qp_attr_set_##name, Attributes, name, Type)
FARBUF_DOCA_FUNCTIONS(DECLARE)
FARBUF_DOCA_ADDRESS_FIELDS(ADDRESS_FIELD)
FARBUF_DOCA_PAIR_FIELDS(PAIR_FIELD)

Result doca_gpu_verbs_get_library_version(uint32_t* out) {
  *out = version();
  return 0;
}

Result doca_gpu_verbs_check_device_code_compatibility(uint32_t theirs) {
  return theirs >= setting("FAKE_DOCA_OLDEST_DEVICE_CODE", 0x020000) && theirs <= version() ? 0 : kNotSupported;
}

Result doca_gpu_verbs_check_host_code_compatibility(uint32_t theirs) {
  return theirs >> 16 == version() >> 16 && theirs <= version() ? 0 : kNotSupported;
}

Result doca_gpu_create(const char* bus_id, Gpu** out) {
  stand_in::trace(std::string("gpu ") + bus_id);
  return return_new(out, new Gpu);
}

Result doca_gpu_destroy(Gpu* gpu) {
  if (gpu->pairs) violation("a GPU was closed before its queue pairs");
  return dispose(gpu);
}

Result doca_verbs_dev_open(void* domain, Nic** out) { return return_new(out, new Nic{static_cast<ibv_pd*>(domain)}); }

Result doca_verbs_dev_close(Nic* nic) {
  if (nic->pairs) violation("a NIC was closed before its queue pairs");
  return dispose(nic);
}

Result doca_gpu_verbs_create_qp_hl(InitAttributes* wanted, Bundle** out) {
  if (!wanted->gpu || !wanted->nic || wanted->domain != wanted->nic->domain || !wanted->depth) return kInvalidValue;
  bool maps_doorbell = setting("FAKE_DOCA_GPU_DOORBELL", 1);
  if (setting("FAKE_DOCA_NO_QUEUES", 0) || (wanted->doorbell == kByGpu && !maps_doorbell)) return kDriver;
  Doorbell doorbell = wanted->doorbell == kByProxy || !maps_doorbell ? kByProxy : kByGpu;
  auto rings = std::make_unique<ExportedPair>(wanted->nic->domain, std::bit_ceil(wanted->depth), doorbell == kByProxy);
  auto* pair = new Pair{wanted->gpu, wanted->nic, std::move(rings)};
  wanted->gpu->pairs++, wanted->nic->pairs++;
  stand_in::trace(std::string("create ") + wanted->nic->domain->context->device->name);
  return return_new(out, new Bundle{{}, pair, {}, doorbell, pair->rings.get()});
}

Result doca_gpu_verbs_destroy_qp_hl(Bundle* bundle) {
  bundle->pair->gpu->pairs--, bundle->pair->nic->pairs--;
  delete bundle->pair;
  return dispose(bundle);
}

Result doca_verbs_qp_get_qpn(const Pair* pair, uint32_t* number) {
  *number = pair->rings->endpoint().number();
  return 0;
}

Result doca_gpu_verbs_get_qp_dev(ExportedPair* rings, uint64_t* address) {
  *address = rings->device_address();
  return 0;
}

Result doca_gpu_verbs_cpu_proxy_progress(ExportedPair* rings, bool* progressed) {
  *progressed = rings->relay_doorbell();
  return 0;
}

Result doca_verbs_qp_modify(Pair* pair, Attributes* change, int mask) {
  constexpr int kNeeded[] = {0, 0x37, 0x45a8, 0x3a20};
  if (change->next_state == kError) {
    if (mask != kErrorMask) return kInvalidValue;
    if (setting("FAKE_DOCA_UNSTOPPABLE", 0)) return kDriver;
    pair->state = kError;
    return 0;
  }
  if (change->next_state != pair->state + 1 || pair->state == kReadyToSend) return kBadState;
  if (!is_complete(*change, mask, kNeeded[*change->next_state]) || change->port_num != 1) return kInvalidValue;
  pair->state = *change->next_state;
  if (pair->state == kReadyToReceive) {
    pair->path = {*change->dest_qp_num, 0, *change->rq_psn, 256u << *change->path_mtu,
                  is_reachable(*pair->nic, **change->ah_attr)};
  } else if (pair->state == kReadyToSend) {
    pair->path.sequence = *change->sq_psn;
    pair->rings->endpoint().connect(pair->path, false);
    pair->rings->start();
  }
  return 0;
}

Result doca_verbs_ah_attr_create(Nic*, Address** out) { return return_new(out, new Address); }
Result doca_verbs_ah_attr_destroy(Address* address) { return dispose(address); }
Result doca_verbs_qp_attr_create(Attributes** out) { return return_new(out, new Attributes); }
Result doca_verbs_qp_attr_destroy(Attributes* attributes) { return dispose(attributes); }

}  // extern "C"

}  // namespace farbuf::gpunetio::doca
