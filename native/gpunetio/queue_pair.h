#pragma once

#include <memory>

#include "gpunetio/doca.h"

namespace farbuf::gpunetio {

// A reliable-connected queue pair whose rings are in a GPU's memory. Every call needs that GPU's context current.
class QueuePair {
 public:
  static constexpr uint16_t kDepth = 2048;

  struct Path {
    uint32_t peer_number, sequence, peer_sequence, peer_lid;
    doca::Gid peer_gid;
    // The index of the source GID. Negative if packets need no global routing header.
    int gid_index;
    bool ethernet;
    unsigned port, mtu, service_level, traffic_class, ack_timeout, pkey_index;
  };

  // `domain` is an ibv_pd, which must outlive the queue pair.
  QueuePair(const std::string& gpu_bus_id, void* domain, doca::Doorbell wanted);

  uint32_t number() const { return number_; }
  uint64_t device_address() const { return device_address_; }
  // DOCA may silently leave the doorbell to the CPU. Nothing is then sent unless a thread keeps calling `ring_for_gpu`.
  bool needs_proxy() const { return bundle_->doorbell == doca::kByProxy; }
  void ring_for_gpu();

  void connect(const Path& path);
  // Once this returns, the NIC moves no further byte. Call it only when no kernel is using the rings.
  void destroy();

 private:
  template <typename T>
  using Owned = std::unique_ptr<T, doca::Result (*)(T*)>;

  template <typename T, typename Create>
  static Owned<T> make(Create create, doca::Result (*destroy)(T*), std::string_view action);

  Owned<doca::Address> address_of(const Path& path) const;

  Owned<doca::Nic> nic_;
  Owned<doca::Gpu> gpu_;
  Owned<doca::Bundle> bundle_;
  bool connected_ = false;
  uint32_t number_ = 0;
  uint64_t device_address_ = 0;
};

}  // namespace farbuf::gpunetio
