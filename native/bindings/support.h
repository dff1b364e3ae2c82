// Helpers shared by all addons.
#pragma once

#include <napi.h>

#include <functional>
#include <memory>
#include <thread>

#include "base/bytes.h"
#include "farbuf.h"

namespace farbuf::bindings {

using Info = const Napi::CallbackInfo&;

constexpr napi_type_tag kMemoryTableTag{FARBUF_MEMORY_TAG_LOWER, FARBUF_MEMORY_TAG_UPPER};
constexpr napi_type_tag kQueueTableTag{FARBUF_QUEUE_TAG_LOWER, FARBUF_QUEUE_TAG_UPPER};
constexpr napi_type_tag kPosterTableTag{FARBUF_POSTER_TAG_LOWER, FARBUF_POSTER_TAG_UPPER};
constexpr napi_type_tag kGrantTableTag{FARBUF_GRANT_TAG_LOWER, FARBUF_GRANT_TAG_UPPER};

// Stores the `createError` function that the TypeScript loader has put on the exports, for make_error() to call.
inline void adopt_error_factory(Napi::Env env, Napi::Object exports) {
  env.SetInstanceData(new Napi::FunctionReference(Napi::Persistent(exports.Get("createError").As<Napi::Function>())));
}

inline Napi::Value make_error(Napi::Env env, const Status& status) {
  return env.GetInstanceData<Napi::FunctionReference>()->Call(
      {Napi::String::New(env, code_name(status.code)), Napi::String::New(env, status.message)});
}

// Exports `body` as the function `target[name]`. What `body` throws reaches JavaScript as a FarbufError.
template <typename Body>
void define(Napi::Object target, const char* name, Body body) {
  auto guarded = [body](Info info) -> Napi::Value {
    Napi::Value result = info.Env().Undefined();
    Status status = attempt([&] {
      if constexpr (std::is_void_v<decltype(body(info))>) {
        body(info);
      } else {
        result = Napi::Value::From(info.Env(), body(info));
      }
    });
    if (!status.ok()) throw Napi::Error(info.Env(), make_error(info.Env(), status));
    return result;
  };
  target.Set(name, Napi::Function::New(target.Env(), guarded, name));
}

inline uint64_t to_u64(const Napi::Value& value) {
  bool lossless;
  if (value.IsBigInt()) return value.As<Napi::BigInt>().Uint64Value(&lossless);
  return static_cast<uint64_t>(value.As<Napi::Number>().Int64Value());
}

inline int to_int(const Napi::Value& value) { return value.As<Napi::Number>().Int32Value(); }
inline std::string to_string(const Napi::Value& value) { return value.As<Napi::String>(); }
inline void* to_pointer(const Napi::Value& address) { return reinterpret_cast<void*>(to_u64(address)); }

// A typed array's elements, without a copy. They are valid only during the call; use `copy_of` to keep them.
template <typename T = uint8_t>
std::span<T> to_span(const Napi::Value& value) {
  auto array = value.As<Napi::TypedArrayOf<T>>();
  return {array.Data(), array.ElementLength()};
}

template <typename T = uint8_t>
std::vector<T> copy_of(const Napi::Value& value) {
  std::span<T> elements = to_span<T>(value);
  return {elements.begin(), elements.end()};
}

template <typename Convert>
auto to_vector(const Napi::Value& value, Convert convert) {
  auto array = value.As<Napi::Array>();
  std::vector<std::decay_t<decltype(convert(value))>> items;
  for (uint32_t index = 0; index < array.Length(); index++) items.push_back(convert(array.Get(index)));
  return items;
}

template <typename Items, typename Convert = std::identity>
Napi::Array from_vector(Napi::Env env, const Items& items, Convert convert = {}) {
  auto array = Napi::Array::New(env);
  for (const auto& item : items) array.Set(array.Length(), convert(item));
  return array;
}

inline Napi::Value to_bigint(Napi::Env env, uint64_t value) { return Napi::BigInt::New(env, value); }

inline Napi::Value to_buffer(Napi::Env env, std::span<const uint8_t> bytes) {
  return Napi::Buffer<uint8_t>::Copy(env, bytes.data(), bytes.size());
}

// address_of returns a typed array's address. buffer_over wraps memory in an ArrayBuffer. Several addons export both.
inline Napi::Value address_of(Info info) {
  return to_bigint(info.Env(), reinterpret_cast<uint64_t>(to_span(info[0]).data()));
}
inline Napi::Value buffer_over(Info info) {
  return Napi::ArrayBuffer::New(info.Env(), to_pointer(info[0]), to_u64(info[1]));
}

inline Napi::Value to_doubles(Napi::Env env, const std::vector<double>& values) {
  auto array = Napi::Float64Array::New(env, values.size());
  std::copy(values.begin(), values.end(), array.Data());
  return array;
}

struct Member {
  const char* name;
  std::function<Napi::Value(Napi::Env)> value;
  template <typename T>
  Member(const char* key, T it) : name(key), value([it](Napi::Env env) { return Napi::Value::From(env, it); }) {}
};

inline Napi::Object object_of(Napi::Env env, std::initializer_list<Member> members) {
  auto made = Napi::Object::New(env);
  for (const Member& member : members) made.Set(member.name, member.value(env));
  return made;
}

// Wraps one of farbuf.h's function tables in a Node-API external. The external keeps `owner` alive.
template <typename Table>
Napi::Value to_external(Napi::Env env, const Table* table, const napi_type_tag& tag, std::shared_ptr<void> owner = {}) {
  auto external = Napi::External<Table>::New(env, const_cast<Table*>(table), [owner](Napi::Env, Table*) {});
  external.TypeTag(&tag);
  return external;
}

inline Napi::Value field(const Napi::Value& object, const char* name) { return object.As<Napi::Object>().Get(name); }
inline unsigned count(const Napi::Value& object, const char* name) {
  return static_cast<unsigned>(to_u64(field(object, name)));
}
inline bool flag(const Napi::Value& object, const char* name) { return field(object, name).ToBoolean(); }

// Wraps a native object for JavaScript. The type is not checked at run time: only farbuf's typed code uses handles.
template <typename T>
Napi::Value to_handle(Napi::Env env, std::shared_ptr<T> object, int64_t weight = 0) {
  if (weight) Napi::MemoryManagement::AdjustExternalMemory(env, weight);
  auto finalize = [weight](Napi::Env owner, auto* held) {
    if (weight) Napi::MemoryManagement::AdjustExternalMemory(owner, -weight);
    delete held;
  };
  return Napi::External<std::shared_ptr<T>>::New(env, new std::shared_ptr<T>(std::move(object)), finalize);
}

template <typename T>
const std::shared_ptr<T>& from_handle(const Napi::Value& value) {
  return *value.As<Napi::External<std::shared_ptr<T>>>().Data();
}

// Runs `work` on libuv's pool, then calls `result` on the JavaScript thread and resolves with its value.
inline Napi::Value in_background(Napi::Env env, std::function<void()> work,
                                 std::function<Napi::Value(Napi::Env)> result = nullptr) {
  struct Worker : Napi::AsyncWorker {
    explicit Worker(Napi::Env owner) : AsyncWorker(owner) {}
    void Execute() override { status = attempt(work); }
    void OnOK() override {
      if (!status.ok()) return promise.Reject(make_error(Env(), status));
      promise.Resolve(result ? result(Env()) : Env().Undefined());
    }
    std::function<void()> work;
    std::function<Napi::Value(Napi::Env)> result;
    Status status;
    Napi::Promise::Deferred promise{Env()};
  };
  auto* worker = new Worker(env);
  worker->work = std::move(work);
  worker->result = std::move(result);
  worker->Queue();
  return worker->promise.Promise();
}

// Runs `work` on libuv's pool and resolves with `convert` applied to its result.
template <typename Work, typename Convert>
Napi::Value compute(Napi::Env env, Work work, Convert convert) {
  auto result = std::make_shared<decltype(work())>();
  return in_background(
      env, [result, work] { *result = work(); },
      [result, convert](Napi::Env on) -> Napi::Value { return convert(on, *result); });
}

// Runs `work` on a new thread. Use it for unbounded waits, which would starve libuv's small pool.
inline Napi::Value on_own_thread(Napi::Env env, std::function<void()> work) {
  auto promise = Napi::Promise::Deferred::New(env);
  auto settle = Napi::ThreadSafeFunction::New(env, Napi::Function(), "farbuf.wait", 0, 1);
  try {
    std::thread([promise, settle, work] {
      settle.BlockingCall([promise, status = attempt(work)](Napi::Env on, Napi::Function) {
        if (status.ok()) return promise.Resolve(on.Undefined());
        promise.Reject(make_error(on, status));
      });
      settle.Release();
    }).detach();
  } catch (...) {
    settle.Release();
    throw;
  }
  return promise.Promise();
}

}  // namespace farbuf::bindings
