// A libibverbs.so.1 with no NIC behind it, as strict as the documentation allows. index.js lists its settings.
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

constexpr int kRoutableGid = 3;

// Guards everything.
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
ibv_gid gid_of(uint64_t nic, int index);
ibv_mtu mtu_of(uint64_t nic);

// Resolves a key and address to memory. Returns null unless the key covers the range, in that domain, with that access.
uint8_t* translate(const ibv_pd* domain, uint32_t key, uint64_t address, uint64_t length, unsigned access);

// Lets every acknowledged write land.
void land_writes();
void install_data_path(ibv_context_ops& ops);

}  // namespace stand_in
