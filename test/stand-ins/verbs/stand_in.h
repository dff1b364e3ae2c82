// A libibverbs.so.1 that needs no NIC, and enforces libibverbs' documented rules. index.js lists its settings.
#pragma once

#pragma GCC visibility push(default)
#include <infiniband/verbs.h>
#pragma GCC visibility pop

#include <cerrno>
#include <mutex>
#include <string>

#undef ibv_query_port
#undef ibv_get_device_list

namespace stand_in {

// Guards all of the stand-in's state.
extern std::recursive_mutex& mutex;

uint64_t setting(const char* name, uint64_t otherwise);
void trace(const std::string& line);

// Aborts: the caller broke a rule that on real hardware would cause corruption or a hang.
[[noreturn]] void violation(const char* rule);

template <typename T>
T* refuse(int number) {
  errno = number;
  return nullptr;
}

uint64_t number_of(const ibv_context* context);
ibv_mtu mtu_of(uint64_t nic);
bool is_foreign_gid(int index);

constexpr uint64_t kNone = UINT64_MAX;
// Returns the NIC that receives a packet sent from `nic` to `address`, or kNone if the packet would be lost.
uint64_t destination_of(uint64_t nic, const ibv_ah_attr& address);

// A memory registration. Its keys are managed by keys.cc, which the DOCA stand-in also uses.
struct Region : ibv_mr {
  uint8_t* contents;
  uint64_t iova;
  unsigned access;
  bool on_gpu = false;
  unsigned windows = 0;
};

// Gives the region its keys, or returns false if the NIC has no more.
bool add_keys(Region& region);
void remove_keys(Region& region);
void install_windows(ibv_context_ops& ops);
// Binds a memory window. Returns 0 or an error number.
int bind_window(ibv_mw* window, const ibv_mw_bind_info& to);

struct Reached {
  uint8_t* bytes = nullptr;
  const Region* region = nullptr;
};

// Resolves a key and address to memory. Returns nulls unless the key allows `access` to the whole range in `domain`.
Reached translate(const ibv_pd* domain, uint32_t key, uint64_t address, uint64_t length, unsigned access);

// Copies to their destinations all writes that were acknowledged but are still held back.
void land_writes();
void install_data_path(ibv_context_ops& ops);

}  // namespace stand_in
