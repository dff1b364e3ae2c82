#pragma once

#include "verbs/rail.h"

namespace farbuf::verbs {

// The RDMA keys that one peer was given for one share. Thread-safe.
class Grant {
 public:
  struct Window {
    // The registration must allow binding windows, and stay registered until the grant is revoked.
    std::shared_ptr<Registration> registration;
    uint64_t iova, length;
    unsigned access;
  };

  // add() and bind() throw Stale if the grant was revoked. The caller must then not send the new keys to the peer.
  void add(std::shared_ptr<Registration> registration);
  // Binds memory windows and returns their keys. `binder` must be connected and otherwise unused. After a failure no
  // window stays bound, and `binder` may be unusable.
  std::vector<uint32_t> bind(Rail& binder, std::span<const Window> windows);

  // Once this returns, none of the keys works any more. It may be called repeatedly.
  void revoke();

 private:
  struct Bound {
    std::shared_ptr<Device> device;
    std::shared_ptr<Registration> registration;
    Owned<ibv_mw> window;
  };

  void check_live() const;

  std::mutex mutex_;
  bool revoked_ = false;
  Status failure_;
  std::vector<std::shared_ptr<Registration>> registrations_;
  std::vector<Bound> bound_;
};

}  // namespace farbuf::verbs
