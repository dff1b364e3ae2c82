#pragma once

#include <cmath>

#include "bindings/engine/exports.h"
#include "bindings/engine/script_memory.h"
#include "engine/engine.h"

namespace farbuf::bindings {

// An engine and its callbacks into JavaScript.
struct BoundEngine {
  Napi::ThreadSafeFunction wake;
  std::shared_ptr<ScriptCalls> calls;
  std::unique_ptr<Engine> running;
  Napi::Env::CleanupHook<void (*)(BoundEngine*), BoundEngine> cleanup;

  Engine& engine() {
    if (!running) throw Error(Code::Aborted, "the node was closed");
    return *running;
  }
};

inline Milliseconds to_milliseconds(double value) {
  return Milliseconds(static_cast<int64_t>(std::ceil(std::min<double>(value, Deadlines::kNone.count()))));
}
inline Milliseconds to_milliseconds(const Napi::Value& value) {
  return to_milliseconds(value.As<Napi::Number>().DoubleValue());
}

void define_one_sided(Napi::Object object, std::shared_ptr<BoundEngine> bound);
void define_work(Napi::Object object, std::shared_ptr<BoundEngine> bound);

}  // namespace farbuf::bindings
