#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "thunderbolt/api.h"

namespace farbuf::thunderbolt {

constexpr uint64_t kPageBytes = 16 << 10;

// The driver keeps only the low 32 bits of an address, so no registration may cross a multiple of this.
constexpr uint64_t kAddressWrap = uint64_t{1} << 32;

struct DeviceName {
  std::string name;
  bool thunderbolt;
};
std::vector<DeviceName> list_devices();

// Lets every port use a memory range. Each port registers the range on first use, in aligned parts of `part_bytes`.
void expose(uint64_t address, uint64_t size, uint64_t part_bytes);
void withdraw(uint64_t address, uint64_t size);

struct PortState {
  bool active = false;
  uint8_t number = 1;
  uint16_t lid = 0;
  int mtu = 0;
  std::optional<uint8_t> gid_index;  // the index of the IPv4 GID, if there is one
  ibv::Gid gid{};
};

// One Thunderbolt port. Its device is opened once and never closed.
class Port {
 public:
  static Port& named(const std::string& name);

  const std::string& name() const { return name_; }
  ibv::Context* context() const { return context_; }
  const ibv::DeviceAttr& limits() const { return limits_; }

  // These two query the driver on every call, since plugging in a cable or leaving it idle changes the port's state.
  bool active() const;
  PortState state() const;

  ibv::Pd* domain();

  // Registers a range that crosses no multiple of kAddressWrap, and returns its key.
  uint32_t register_range(uint64_t address, uint64_t size);
  void forget(uint64_t address, uint64_t size);

  // The number of bytes from an address to the end of its registration, and that registration's key.
  struct Reach {
    uint64_t bytes = 0;
    uint32_t key = 0;
  };
  Reach reach(uint64_t address);

  // Throws, naming the device and the system's reason.
  [[noreturn]] void fail(const std::string& action, int number = errno) const;

  // Hold this to post, poll or destroy a queue pair. Posting while any pair on the device is being destroyed can crash.
  std::mutex queues_mutex;

 private:
  struct Registration {
    uint64_t end;
    ibv::Mr* region;  // null if the registration failed
  };

  Port(std::string name, ibv::Context* context);
  std::optional<uint8_t> active_number() const;
  ibv::Mr* try_register(uint64_t address, uint64_t size);

  const std::string name_;
  ibv::Context* const context_;
  ibv::DeviceAttr limits_{};

  std::recursive_mutex mutex_;
  ibv::Pd* domain_ = nullptr;
  std::map<uint64_t, Registration> registrations_;
  int registered_ = 0;
};

}  // namespace farbuf::thunderbolt
