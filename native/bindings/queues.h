// Queue bindings shared by the verbs and Thunderbolt addons.
#pragma once

#include <algorithm>

#include "bindings/support.h"
#include "link/lendable_queue.h"

namespace farbuf::bindings {

// Makes a queue and its queue pair in the background, and resolves with its `handle`, `address` and `table`.
template <typename Make>
Napi::Value create_queue(Napi::Env on, Make make) {
  auto work = [make] {
    auto queue = make();
    return std::pair(queue, queue->create());
  };
  return compute(on, work, [](Napi::Env env, const auto& made) {
    const auto& [queue, address] = made;
    return object_of(env, {{"handle", to_handle(env, queue)},
                           {"address", to_buffer(env, {address.bytes, address.length})},
                           {"table", to_external(env, queue->table(), kQueueTableTag, queue)}});
  });
}

// Copies a queue's address. An overlong address is truncated but keeps its full `length`, so `connect` rejects it.
inline farbuf_handle to_queue_address(const Napi::Value& value) {
  auto given = value.As<Napi::Uint8Array>();
  farbuf_handle address{static_cast<uint32_t>(given.ByteLength()), {}};
  std::copy_n(given.Data(), std::min(given.ByteLength(), sizeof address.bytes), address.bytes);
  return address;
}

inline Napi::Value close_unless_lent(Napi::Env env, std::shared_ptr<LendableQueue> queue) {
  return in_background(env, [queue] {
    if (!queue->lent()) queue->close();
  });
}

}  // namespace farbuf::bindings
