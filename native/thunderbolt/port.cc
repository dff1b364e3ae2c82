#include "thunderbolt/port.h"

#include <algorithm>
#include <memory>

namespace farbuf::thunderbolt {
namespace {

// This many of a device's memory registrations are reserved for the queues' staging buffers.
constexpr int kReservedRegistrations = 12;

struct Exposed {
  uint64_t end, part_bytes;
};

struct Process {
  std::mutex opening, mutex;
  std::map<std::string, Port*> ports;
  std::map<uint64_t, Exposed> exposed;
};

Process& process() {
  static Process& one = *new Process;
  return one;
}

template <typename Ranges>
auto containing(Ranges& ranges, uint64_t address) {
  auto after = ranges.upper_bound(address);
  return after != ranges.begin() && address < std::prev(after)->second.end ? std::prev(after) : ranges.end();
}

template <typename Visit>
void each_device(Visit visit) {
  int count = 0;
  std::unique_ptr<ibv::Device*, void (*)(ibv::Device**)> list(api().get_device_list(&count), api().free_device_list);
  for (int i = 0; list && i < count; i++) visit(list.get()[i], std::string(api().get_device_name(list.get()[i])));
}

bool is_ipv4(const ibv::Gid& gid) {
  constexpr uint8_t kPrefix[12] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  return std::equal(std::begin(kPrefix), std::end(kPrefix), gid.begin());
}

}  // namespace

std::vector<DeviceName> list_devices() {
  std::vector<DeviceName> all;
  each_device([&](ibv::Device* device, const std::string& name) {
    all.push_back({name, device->transport_type == ibv::kThunderbolt});
  });
  return all;
}

void expose(uint64_t address, uint64_t size, uint64_t part_bytes) {
  if (part_bytes == 0 || kAddressWrap % part_bytes != 0) throw Error(Code::Invalid, "registrations must divide 4 GiB");
  std::lock_guard lock(process().mutex);
  process().exposed[address] = {address + size, part_bytes};
}

void withdraw(uint64_t address, uint64_t size) {
  std::unique_lock lock(process().mutex);
  process().exposed.erase(address);
  auto ports = process().ports;
  lock.unlock();
  for (auto& [name, port] : ports) port->forget(address, size);
}

Port& Port::named(const std::string& name) {
  std::lock_guard opening(process().opening);
  if (auto known = process().ports.find(name); known != process().ports.end()) return *known->second;
  ibv::Context* context = nullptr;
  errno = ENODEV;
  each_device([&](ibv::Device* device, const std::string& listed) {
    if (listed == name) context = api().open_device(device);
  });
  if (!context) throw_errno(Code::Device, "cannot open " + name);
  auto* port = new Port(name, context);
  std::lock_guard lock(process().mutex);
  return *(process().ports[name] = port);
}

Port::Port(std::string name, ibv::Context* context) : name_(std::move(name)), context_(context) {
  if (int result = api().query_device(context_, &limits_)) fail("read its limits", result);
}

void Port::fail(const std::string& action, int number) const {
  // librdma reports errors in three ways: the error number, its negative, or -1 with errno set.
  number = number == -1 ? errno : std::abs(number);
  throw_errno(number == EBUSY ? Code::Limit : Code::Device, name_ + " cannot " + action, number);
}

bool Port::active() const { return active_number().has_value(); }

// Returns the port number of the device's active verbs port. Each device is one Thunderbolt socket, yet users report
// that its active port is not always port 1.
std::optional<uint8_t> Port::active_number() const {
  for (int number = 1; number <= std::max<int>(limits_.phys_port_cnt, 1); number++) {
    ibv::PortAttr port{};
    if (api().query_port(context_, static_cast<uint8_t>(number), &port) == 0 && port.state == ibv::kPortActive)
      return number;
  }
  return std::nullopt;
}

PortState Port::state() const {
  ibv::PortAttr port{};
  uint8_t number = active_number().value_or(1);
  if (int result = api().query_port(context_, number, &port)) fail("read its port", result);
  PortState state{port.state == ibv::kPortActive, number, port.lid, port.active_mtu};
  for (int index = 0; state.active && !state.gid_index && index < std::min(port.gid_tbl_len, 256); index++) {
    if (api().query_gid(context_, number, index, &state.gid) == 0 && is_ipv4(state.gid))
      state.gid_index = static_cast<uint8_t>(index);
  }
  return state;
}

ibv::Pd* Port::domain() {
  std::lock_guard lock(mutex_);
  if (domain_) return domain_;
  if (!active()) throw Error(Code::Device, name_ + " is down");
  if (!(domain_ = api().alloc_pd(context_))) fail("allocate a protection domain");
  return domain_;
}

// Apple documents only local write access, but users report that remote read and write must be set too. Try both ways.
ibv::Mr* Port::try_register(uint64_t address, uint64_t size) {
  for (int access : {ibv::kAllAccess, ibv::kLocalWrite}) {
    if (ibv::Mr* region = api().reg_mr(domain(), reinterpret_cast<void*>(address), size, access)) {
      registered_++;
      return region;
    }
  }
  return nullptr;
}

uint32_t Port::register_range(uint64_t address, uint64_t size) {
  std::lock_guard lock(mutex_);
  ibv::Mr* region = try_register(address, size);
  if (!region) fail("register memory");
  registrations_[address] = {address + size, region};
  return region->lkey;
}

void Port::forget(uint64_t address, uint64_t size) {
  std::lock_guard lock(mutex_);
  for (auto entry = registrations_.lower_bound(address);
       entry != registrations_.end() && entry->first < address + size;) {
    // Leak the registration if the port is down: deregistering then can hang the process so that it cannot be killed.
    if (entry->second.region && active() && api().dereg_mr(entry->second.region) == 0) registered_--;
    entry = registrations_.erase(entry);
  }
}

Port::Reach Port::reach(uint64_t address) {
  std::lock_guard lock(mutex_);
  auto found = containing(registrations_, address);
  if (found == registrations_.end()) {
    std::unique_lock process_lock(process().mutex);
    auto arena = containing(process().exposed, address);
    if (arena == process().exposed.end() || !domain_ || registered_ >= limits_.max_mr - kReservedRegistrations)
      return {};
    uint64_t part = address / arena->second.part_bytes * arena->second.part_bytes;
    uint64_t start = std::max(arena->first, part), end = std::min(arena->second.end, part + arena->second.part_bytes);
    process_lock.unlock();
    if (!active()) return {};
    found = registrations_.insert({start, {end, try_register(start, end - start)}}).first;
  }
  return found->second.region ? Reach{found->second.end - address, found->second.region->lkey} : Reach{};
}

}  // namespace farbuf::thunderbolt
