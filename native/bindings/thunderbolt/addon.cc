// plugins/macos-metal/rdma.ts declares these functions.
#include <cstdlib>
#include <cstring>

#include "bindings/queues.h"
#include "thunderbolt/queue.h"

namespace farbuf::bindings {
namespace {

using namespace thunderbolt;

const std::shared_ptr<Queue>& queue_of(Info info) { return from_handle<Queue>(info[0]); }
uint32_t to_u32(const Napi::Value& value) { return static_cast<uint32_t>(to_u64(value)); }

// Driver calls can be slow or hang, so listing devices and setting up a queue both run off the JavaScript thread.
Napi::Value devices(Info info) {
  return compute(info.Env(), list_devices, [](Napi::Env env, const std::vector<DeviceName>& all) {
    return from_vector(env, all, [&](const DeviceName& it) {
      return object_of(env, {{"name", it.name}, {"thunderbolt", it.thunderbolt}});
    });
  });
}

Napi::Value examine(Info info) {
  auto read = [name = to_string(info[0])] { return std::pair(Port::named(name).state(), Port::named(name).limits()); };
  return compute(info.Env(), read, [](Napi::Env env, const auto& facts) {
    const auto& [state, limits] = facts;
    auto port =
        object_of(env, {{"active", state.active}, {"queuePairs", limits.max_qp}, {"registrations", limits.max_mr}});
    if (state.gid_index) port["ipv4"] = to_buffer(env, {&state.gid[12], 4});
    return port;
  });
}

Napi::Value make_queue(Info info) {
  QueueSettings settings{to_u32(info[1]), to_u32(info[2]), to_u32(info[3])};
  return create_queue(info.Env(), [settings, name = to_string(info[0])] {
    return std::make_shared<Queue>(Port::named(name), settings);
  });
}

Napi::Value connect(Info info) {
  return in_background(info.Env(),
                       [peer = to_queue_address(info[1]), queue = queue_of(info)] { queue->connect(peer); });
}

Napi::Value expect_proof(Info info) {
  return in_background(info.Env(), [queue = queue_of(info), depth = to_u32(info[1]), frames = to_u32(info[2])] {
    queue->expect_proof(depth, frames);
  });
}

// Tests whether a range can be registered: registers it in parts, as the transport does, and then deregisters it.
void try_register(Port& port, uint64_t address, uint64_t size) {
  Status status = attempt([&] {
    for (uint64_t at = address, end; at < address + size; at = end) {
      end = std::min(address + size, at - at % kAddressWrap + kAddressWrap);
      port.register_range(at, end - at);
    }
  });
  port.forget(address, size);
  if (!status.ok()) throw Error(status.code, status.message);
}

void try_heap(Info info) {
  uint64_t alignment = to_u64(info[1]), size = to_u64(info[2]);
  void* block = nullptr;
  if (alignment == 0) block = std::malloc(size);
  if (alignment == 0 ? !block : ::posix_memalign(&block, alignment, size) != 0) throw std::bad_alloc();
  std::unique_ptr<void, void (*)(void*)> owned(block, std::free);
  try_register(Port::named(to_string(info[0])), reinterpret_cast<uint64_t>(block), size);
}

Napi::Object initialise(Napi::Env env, Napi::Object exports) {
  adopt_error_factory(env, exports);
  define(exports, "load", [](Info) { api(); });
  define(exports, "exports", [](Info info) { return api().library.has(to_string(info[0]).c_str()); });
  define(exports, "devices", devices);
  define(exports, "examine", examine);
  define(exports, "expose", [](Info info) { expose(to_u64(info[0]), to_u64(info[1]), to_u64(info[2])); });
  define(exports, "withdraw", [](Info info) {
    return in_background(info.Env(), [address = to_u64(info[0]), size = to_u64(info[1])] { withdraw(address, size); });
  });

  define(exports, "makeQueue", make_queue);
  define(exports, "connect", connect);
  define(exports, "expectProof", expect_proof);
  define(exports, "sendProof", [](Info info) { queue_of(info)->send_proof(); });
  define(exports, "proven", [](Info info) { return queue_of(info)->proven(); });
  define(exports, "closeQueue", [](Info info) { return close_unless_lent(info.Env(), queue_of(info)); });

  define(exports, "allocateDomain", [](Info info) { Port::named(to_string(info[0])).domain(); });
  define(exports, "reach", [](Info info) { return Port::named(to_string(info[0])).reach(to_u64(info[1])).bytes; });
  define(exports, "tryRange",
         [](Info info) { try_register(Port::named(to_string(info[0])), to_u64(info[1]), to_u64(info[2])); });
  define(exports, "tryHeap", try_heap);
  define(exports, "tryMapping", [](Info info) {
    SafePages pages(to_u64(info[1]));
    try_register(Port::named(to_string(info[0])), pages.address(), pages.size());
  });
  return exports;
}

}  // namespace
}  // namespace farbuf::bindings

using farbuf::bindings::initialise;
NODE_API_MODULE(thunderbolt, initialise)
