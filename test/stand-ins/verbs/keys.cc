// Memory keys, for registrations and for type 1 memory windows. The windows have the same limits as mlx5's.
#include <map>
#include <random>
#include <set>

#include "stand_in.h"

namespace stand_in {
namespace {

constexpr uint64_t kLongestWindow = uint64_t{1} << 31;
constexpr unsigned kRemote = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;

struct Key {
  Region* region;
  uint64_t iova, length;
  unsigned access;
  bool remote;
};

auto& keys = *new std::map<uint32_t, Key>;
uint32_t last_key = std::random_device{}() & 0x3fffffff;
// As on mlx5, a memory window's key combines the lowest free slot with an 8-bit counter, so old keys get reused.
constexpr uint32_t kFirstSlot = 0x700000;
auto& window_slots = *new std::set<uint32_t>;
uint8_t window_counter = 0;
// The number of keys in use on each NIC. Registrations and memory windows count against the same limit.
auto& keys_in_use = *new std::map<const ibv_device*, uint64_t>;

bool take_key(const ibv_context* context) {
  uint64_t& used = keys_in_use[context->device];
  return used < setting("FAKE_VERBS_MAX_KEYS", 1 << 24) && ++used;
}

ibv_mw* allocate_window(ibv_pd* domain, ibv_mw_type type) {
  std::lock_guard lock(mutex);
  if (!setting("FAKE_VERBS_WINDOWS", 1) || type != IBV_MW_TYPE_1) return refuse<ibv_mw>(EOPNOTSUPP);
  if (!take_key(domain->context)) return refuse<ibv_mw>(ENOMEM);
  uint32_t slot = kFirstSlot;
  while (!window_slots.insert(slot).second) slot++;
  return new ibv_mw{domain->context, domain, slot << 8 | window_counter++, 0, type};
}

int free_window(ibv_mw* window) {
  std::lock_guard lock(mutex);
  land_writes();
  if (auto bound = keys.extract(window->rkey)) {
    bound.mapped().region->windows--;
    trace("unbind " + std::to_string(bound.mapped().length));
  }
  window_slots.erase(window->rkey >> 8);
  keys_in_use[window->context->device]--;
  delete window;
  return 0;
}

}  // namespace

bool add_keys(Region& region) {
  if (!take_key(region.context)) return false;
  keys[region.lkey = ++last_key] = {&region, region.iova, region.length, region.access, false};
  keys[region.rkey = ++last_key] = {&region, region.iova, region.length, region.access, true};
  return true;
}

void remove_keys(Region& region) {
  if (region.windows > 0) violation("memory was deregistered while a window was bound to it");
  keys.erase(region.lkey);
  keys.erase(region.rkey);
  keys_in_use[region.context->device]--;
}

void install_windows(ibv_context_ops& ops) {
  ops.alloc_mw = allocate_window;
  ops.dealloc_mw = free_window;
}

int bind_window(ibv_mw* window, const ibv_mw_bind_info& to) {
  std::lock_guard lock(mutex);
  auto& region = *static_cast<Region*>(to.mr);
  if (to.length > kLongestWindow) return EOPNOTSUPP;
  uint64_t offset = to.addr - region.iova;
  bool writable = region.access & IBV_ACCESS_LOCAL_WRITE || !(to.mw_access_flags & IBV_ACCESS_REMOTE_WRITE);
  if (!(region.access & IBV_ACCESS_MW_BIND) || !writable || to.mw_access_flags & ~kRemote) return EINVAL;
  if (offset >= region.length || to.length > region.length - offset || keys.contains(window->rkey)) return EINVAL;
  keys[window->rkey = ibv_inc_rkey(window->rkey)] = {&region, to.addr, to.length, to.mw_access_flags, true};
  region.windows++;
  trace("bind " + std::string(window->context->device->name) + " " + std::to_string(to.length) + " " +
        std::to_string(to.mw_access_flags));
  return 0;
}

Reached translate(const ibv_pd* domain, uint32_t key, uint64_t address, uint64_t length, unsigned access) {
  auto found = keys.find(key);
  if (found == keys.end()) return {};
  const Key& it = found->second;
  uint64_t offset = address - it.iova;
  bool allowed = it.region->pd == domain && it.remote == bool(access & kRemote) && (it.access & access) == access &&
                 offset < it.length && length <= it.length - offset;
  return allowed ? Reached{it.region->contents + (address - it.region->iova), it.region} : Reached{};
}

}  // namespace stand_in
