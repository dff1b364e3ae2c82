#include "gpunetio/queue_pair.h"

#include <algorithm>
#include <bit>

namespace farbuf::gpunetio {
namespace {

using doca::api;
using doca::check;

constexpr uint8_t kRetries = 7, kHopLimit = 64, kRnrTimer = 12;

doca::AddressType type_of(const QueuePair::Path& path) {
  constexpr uint8_t kIpv4Prefix[] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  if (!path.ethernet) return path.gid_index < 0 ? doca::kInfinibandLocal : doca::kInfinibandGlobal;
  return std::equal(kIpv4Prefix, std::end(kIpv4Prefix), path.peer_gid.bytes) ? doca::kIpv4 : doca::kIpv6;
}

void check_all(std::initializer_list<doca::Result> results, std::string_view action) {
  for (doca::Result result : results) check(result, action);
}

}  // namespace

template <typename T, typename Create>
QueuePair::Owned<T> QueuePair::make(Create create, doca::Result (*destroy)(T*), std::string_view action) {
  T* made = nullptr;
  check(create(&made), action);
  return {made, destroy};
}

QueuePair::QueuePair(const std::string& gpu_bus_id, void* domain, doca::Doorbell wanted)
    : nic_(make([&](auto out) { return api().open_nic(domain, out); }, api().close_nic, "open the NIC with DOCA")),
      gpu_(make([&](auto out) { return api().open_gpu(gpu_bus_id.c_str(), out); }, api().close_gpu,
                "open the GPU with DOCA")),
      bundle_(make(
          [&](auto out) {
            doca::InitAttributes attributes{gpu_.get(), nic_.get(), domain, kDepth, wanted};
            return api().create_bundle(&attributes, out);
          },
          api().destroy_bundle, "make a queue pair in the GPU's memory")) {
  check(api().pair_number(bundle_->pair, &number_), "read a queue pair's number");
  check(api().device_address(bundle_->exported, &device_address_), "find a queue pair in the GPU's memory");
}

void QueuePair::ring_for_gpu() {
  // The result is ignored: a failure shows up later as a completion timeout.
  bool rang;
  api().ring_for_gpu(bundle_->exported, &rang);
}

QueuePair::Owned<doca::Address> QueuePair::address_of(const Path& path) const {
  auto address =
      make([&](auto out) { return api().create_address(nic_.get(), out); }, api().destroy_address, "make an address");
  doca::Address* it = address.get();
  check_all(
      {api().set_addr_type(it, type_of(path)), api().set_gid(it, path.peer_gid), api().set_dlid(it, path.peer_lid),
       api().set_sgid_index(it, std::max(path.gid_index, 0)), api().set_hop_limit(it, kHopLimit),
       api().set_sl(it, path.service_level), api().set_traffic_class(it, path.traffic_class)},
      "describe the peer's address");
  return address;
}

void QueuePair::connect(const Path& path) {
  auto address = address_of(path);
  auto attributes = make(api().create_attributes, api().destroy_attributes, "make a queue pair's attributes");
  doca::Attributes* it = attributes.get();
  // DOCA takes the MTU as log2(bytes / 256). Remote access is off, since the peer sends this queue pair no requests.
  check_all(
      {api().set_port_num(it, path.port), api().set_pkey_index(it, path.pkey_index),
       api().set_allow_remote_write(it, 0), api().set_allow_remote_read(it, 0), api().set_atomic_mode(it, 0),
       api().set_path_mtu(it, std::countr_zero(path.mtu) - 8), api().set_ah_attr(it, address.get()),
       api().set_dest_qp_num(it, path.peer_number), api().set_rq_psn(it, path.peer_sequence),
       api().set_sq_psn(it, path.sequence), api().set_min_rnr_timer(it, kRnrTimer), api().set_max_dest_rd_atomic(it, 1),
       api().set_max_rd_atomic(it, 1), api().set_ack_timeout(it, path.ack_timeout), api().set_retry_cnt(it, kRetries),
       api().set_rnr_retry(it, kRetries)},
      "describe a queue pair's path");
  auto move_to = [&](doca::State state, int mask, const std::string& name) {
    check_all({api().set_next_state(it, state), api().modify(bundle_->pair, it, mask)}, "move a queue pair to " + name);
  };
  move_to(doca::kInit, doca::kInitMask, "INIT");
  move_to(doca::kReadyToReceive, doca::kReadyToReceiveMask, "RTR");
  move_to(doca::kReadyToSend, doca::kReadyToSendMask, "RTS");
  connected_ = true;
}

void QueuePair::destroy() {
  // If destroying fails, DOCA only logs it. So first set the error state, in which the NIC stops using the queue pair.
  if (connected_) {
    auto attributes = make(api().create_attributes, api().destroy_attributes, "make a queue pair's attributes");
    check_all({api().set_next_state(attributes.get(), doca::kError),
               api().modify(bundle_->pair, attributes.get(), doca::kErrorMask)},
              "stop a queue pair");
    connected_ = false;
  }
  check(api().destroy_bundle(bundle_.release()), "destroy a queue pair");
  gpu_.reset();
  nic_.reset();
}

}  // namespace farbuf::gpunetio
