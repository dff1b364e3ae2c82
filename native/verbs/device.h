#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <unordered_set>
#include <vector>

#include "verbs/library.h"

namespace farbuf::verbs {

template <typename T>
using Owned = std::unique_ptr<T, int (*)(T*)>;

struct Listing {
  std::string name;
  std::string sysfs_path;
  // True for InfiniBand and RoCE devices; false for iWARP and others.
  bool infiniband_transport;
};

std::vector<Listing> list_devices();

// An open NIC with one protection domain.
class Device {
 public:
  explicit Device(const std::string& name);

  ibv_context* context() const { return context_.get(); }
  ibv_pd* domain() const { return domain_.get(); }
  const ibv_device_attr& limits() const { return limits_; }

  // These two query the device on every call. Port numbers start at 1.
  ibv_port_attr port(int number) const;
  std::vector<ibv_gid_entry> gids() const;

  // A NIC can give a new memory window the key of a freed one: it reuses their slots, and a slot has only 256 keys. A
  // peer's stale key would then work again, so new_window() avoids keys that were recently passed to retire().
  Owned<ibv_mw> new_window();
  void retire(uint32_t window_key);

 private:
  Owned<ibv_context> context_;
  Owned<ibv_pd> domain_;
  ibv_device_attr limits_{};

  std::mutex windows_mutex_;
  std::unordered_set<uint32_t> retired_;
  std::deque<uint32_t> retired_in_order_;
  // Memory windows that new_window() rejected. They stay allocated so that the NIC cannot hand them out again.
  std::deque<Owned<ibv_mw>> resting_;
};

// A memory registration. The NIC addresses its first byte as `iova`.
class Registration {
 public:
  struct Request {
    // If `dmabuf` is -1, `start` is an address in this process. Otherwise it is an offset into that dma-buf.
    int dmabuf;
    uint64_t start, length, iova;
    unsigned access;
  };

  Registration(std::shared_ptr<Device> device, const Request& request);

  ibv_mr* region() const { return region_.get(); }
  uint32_t local_key() const { return region_->lkey; }
  uint32_t remote_key() const { return region_->rkey; }

  // Once this returns, the NIC no longer touches the memory. Any thread may call it, repeatedly.
  void release();

 private:
  std::shared_ptr<Device> device_;
  Owned<ibv_mr> region_;
  std::unique_ptr<std::mutex> mutex_ = std::make_unique<std::mutex>();
  int failure_ = 0;
};

}  // namespace farbuf::verbs
