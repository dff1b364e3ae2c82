// Bindings that need no engine: host memory, ArrayBuffers over it, descriptors, deltas and baseline speeds.
#include "base/mapping.h"
#include "base/socket.h"
#include "bindings/engine/exports.h"
#include "engine/ceiling.h"
#include "engine/copier.h"
#include "payload/value_delta.h"

namespace farbuf::bindings {
namespace {

// Freed only by releasePages(), never by the garbage collector: after a failed fence a device may still write here.
struct Pages {
  Descriptor file;
  Mapping* mapping = nullptr;
};

Napi::Value describe(Napi::Env env, const std::shared_ptr<Pages>& pages) {
  auto address = to_bigint(env, pages->mapping->address());
  return object_of(env, {{"handle", to_handle(env, pages)}, {"address", address}, {"fd", pages->file.get()}});
}

Napi::Value allocate_pages(Info info) {
  auto pages = std::make_shared<Pages>();
  auto allocate = [pages, size = to_u64(info[0])] {
    platform::adopt_numa_binding();
    pages->file = platform::create_shared_memory(size);
    pages->mapping = new Mapping(size, PROT_READ | PROT_WRITE, MAP_SHARED | platform::kPopulate, pages->file.get());
  };
  return in_background(info.Env(), allocate, [pages](Napi::Env env) { return describe(env, pages); });
}

Napi::Value map_pages(Info info) {
  auto pages = std::make_shared<Pages>(Pages{Descriptor::duplicate(to_int(info[0]))});
  pages->mapping = new Mapping(to_u64(info[1]), PROT_READ | PROT_WRITE, MAP_SHARED, pages->file.get());
  return describe(info.Env(), pages);
}

Napi::Value release_pages(Info info) {
  return in_background(info.Env(), [pages = from_handle<Pages>(info[0])] {
    delete std::exchange(pages->mapping, nullptr);
    pages->file = Descriptor();
  });
}

Napi::Value measure(Info info, std::function<double()> work) {
  return compute(info.Env(), work, [](Napi::Env env, double rate) { return Napi::Number::New(env, rate); });
}

}  // namespace

void export_host(Napi::Object exports) {
  define(exports, "allocatePages", allocate_pages);
  define(exports, "mapPages", map_pages);
  define(exports, "releasePages", release_pages);
  define(exports, "bufferOver", buffer_over);
  define(exports, "detach", [](Info info) { info[0].As<Napi::ArrayBuffer>().Detach(); });
  define(exports, "addressOf", address_of);
  define(exports, "duplicate", [](Info info) { return Descriptor::duplicate(to_int(info[0])).release(); });
  define(exports, "close", [](Info info) { Descriptor closing(to_int(info[0])); });
  define(exports, "socketPair", [](Info info) {
    auto [a, b] = Socket::pair();
    return to_doubles(info.Env(), {static_cast<double>(a.release()), static_cast<double>(b.release())});
  });
  define(exports, "bindToNumaNode", [](Info info) {
    return platform::bind_to_numa_node(static_cast<unsigned>(to_int(info[0])), to_span<uint32_t>(info[1]));
  });
  define(exports, "makeDelta", [](Info info) {
    auto delta = make_delta(to_span(info[0]), to_span(info[1]), to_u64(info[2]));
    return delta ? to_buffer(info.Env(), *delta) : info.Env().Undefined();
  });
  define(exports, "applyDelta", [](Info info) { apply_delta(to_span(info[0]), to_span(info[1])); });
  define(exports, "isStaged", [](Info info) {
    return copy_method(*from_handle<Memory>(info[0]), *from_handle<Memory>(info[1])) == CopyMethod::Staged;
  });
  define(exports, "copyCeiling", [](Info info) {
    return measure(info, [from = to_layout(info[0]), to = to_layout(info[1]), time = Milliseconds(to_u64(info[2]))] {
      return copy_ceiling(*from, *to, time);
    });
  });
  define(exports, "socketCeiling", [](Info info) {
    return measure(info, [size = to_u64(info[0]), streams = to_int(info[1]), time = Milliseconds(to_u64(info[2]))] {
      return socket_ceiling(size, static_cast<unsigned>(streams), time);
    });
  });
}

}  // namespace farbuf::bindings
