// plugins/macos-metal/metal.ts declares these functions.
#include <unistd.h>

#include <utility>

#include "bindings/support.h"
#include "metal/device.h"
#include "metal/surface.h"

namespace farbuf::bindings {
namespace {

using namespace metal;

// Freed only by releaseSurface(), never by the garbage collector: after a failed fence a device may still write here.
struct HeldSurface {
  Surface* surface = nullptr;
};

Napi::Value hold(Napi::Env env, Owned object) { return to_handle(env, std::make_shared<Owned>(std::move(object))); }
Id held(const Napi::Value& value) { return from_handle<Owned>(value)->get(); }

Argument to_argument(const Napi::Value& value) {
  if (value.IsTypedArray()) return {.value = copy_of(value)};
  return {held(field(value, "buffer")), to_u64(field(value, "offset"))};
}

Launch to_launch(Info info) {
  auto shape = info[1].As<Napi::Uint32Array>();
  auto arguments = to_vector(info[2], to_argument);
  return {
      held(info[0]), {shape[0], shape[1], shape[2]}, {shape[3], shape[4], shape[5]}, shape[6], std::move(arguments)};
}

// All methods reach the device through one pointer, so that close() can free it without waiting for garbage collection.
Napi::Value open_device(Info opening) {
  auto slot = std::make_shared<std::shared_ptr<Device>>(std::make_shared<Device>(to_u64(opening[0])));
  auto device = [slot] { return *slot ? *slot : throw Error(Code::Aborted, "the node was closed"); };
  auto object = Napi::Object::New(opening.Env());
  DeviceFacts facts = device()->facts();
  object["model"] = facts.name;
  object["unified"] = facts.unified;
  object["registryId"] = std::to_string(facts.registry_id);
  object["workingSet"] = facts.working_set;
  object["largestBuffer"] = facts.largest_buffer;

  define(object, "wrap", [=](Info info) { return hold(info.Env(), device()->wrap(to_u64(info[0]), to_u64(info[1]))); });
  define(object, "compile", [=](Info info) {
    auto compile = [gpu = device(), source = to_string(info[0])] { return gpu->compile(source); };
    return compute(info.Env(), compile, [](Napi::Env env, Owned& library) { return hold(env, std::move(library)); });
  });
  define(object, "pipeline",
         [=](Info info) { return hold(info.Env(), device()->pipeline(held(info[0]), to_string(info[1]))); });
  define(object, "launch",
         [=](Info info) { return to_handle(info.Env(), std::make_shared<Work>(device()->launch(to_launch(info)))); });
  define(object, "blit", [=](Info info) {
    Work work = device()->blit(to_argument(info[0]), to_argument(info[1]), to_u64(info[2]));
    return to_handle(info.Env(), std::make_shared<Work>(std::move(work)));
  });
  define(object, "wait", [=](Info info) {
    return in_background(info.Env(),
                         [gpu = device(), work = from_handle<Work>(info[0])] { gpu->wait(std::move(*work)); });
  });
  define(object, "close", [slot](Info) { slot->reset(); });
  return object;
}

Napi::Value create_surface(Info info) {
  Surface::Properties properties;
  for (const auto& [key, value] : info[0].As<Napi::Object>()) {
    properties[to_string(key)] = static_cast<int64_t>(to_u64(value));
  }
  auto made = std::make_shared<HeldSurface>();
  auto describe = [made](Napi::Env env) {
    return object_of(env, {{"handle", to_handle(env, made)},
                           {"address", to_bigint(env, made->surface->address())},
                           {"size", made->surface->size()},
                           {"bytesPerRow", made->surface->bytes_per_row()},
                           {"id", made->surface->id()}});
  };
  return in_background(info.Env(), [made, properties] { made->surface = new Surface(properties); }, describe);
}

Napi::Object initialise(Napi::Env env, Napi::Object exports) {
  adopt_error_factory(env, exports);
  exports["pageBytes"] = ::sysconf(_SC_PAGESIZE);
  define(exports, "openDevice", open_device);
  define(exports, "release", [](Info info) { from_handle<Owned>(info[0])->reset(); });
  define(exports, "contents",
         [](Info info) { return Napi::BigInt::New(info.Env(), send<uint64_t>(held(info[0]), "contents")); });
  define(exports, "createSurface", create_surface);
  define(exports, "releaseSurface",
         [](Info info) { delete std::exchange(from_handle<HeldSurface>(info[0])->surface, nullptr); });
  define(exports, "zero", [](Info info) {
    return in_background(info.Env(), [at = to_pointer(info[0]), size = to_u64(info[1])] { std::memset(at, 0, size); });
  });
  define(exports, "view", buffer_over);
  return exports;
}

}  // namespace

NODE_API_MODULE(metal, initialise)

}  // namespace farbuf::bindings
