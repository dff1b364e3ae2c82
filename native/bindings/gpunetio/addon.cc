// The addon gpunetio.node. Its functions are described in plugins/linux-cuda-doca/gpunetio/addon.ts. They rely on their
// callers to check the arguments.
#include <endian.h>

#include <cstring>

#include "bindings/support.h"
#include "gpunetio/poster.h"

namespace farbuf::gpunetio {
extern const char kPingPongPtx[];
}

namespace farbuf::bindings {
namespace {

using namespace gpunetio;

const std::shared_ptr<Poster>& poster_of(Info info) { return from_handle<Poster>(info[0]); }

Window to_window(const Napi::Value& value) {
  auto triple = value.As<Napi::BigUint64Array>();
  return {triple[0], triple[1], htobe32(static_cast<uint32_t>(triple[2]))};
}

std::shared_ptr<RunCursor> to_cursor(const Napi::Value& runs, const Napi::Value& keys) {
  auto numbers = field(runs, "table").As<Napi::Float64Array>();
  auto number = [&](size_t at) { return static_cast<uint64_t>(numbers[at]); };
  std::vector<Run> list;
  for (size_t at = 0; at < numbers.ElementLength(); at += 6) {
    list.push_back({number(at), number(at + 1), number(at + 2), number(at + 3), number(at + 4), number(at + 5)});
  }
  return std::make_shared<RunCursor>(std::move(list), copy_of<uint32_t>(field(runs, "indices")),
                                     verbs::KeyTable::of_triples(to_span<uint64_t>(keys)));
}

QueuePair::Path to_path(const Napi::Value& it) {
  QueuePair::Path path{count(field(it, "peerQueuePairs"), "0"),
                       count(it, "sequence"),
                       count(it, "peerSequence"),
                       count(it, "peerLid"),
                       {},
                       to_int(field(it, "gidIndex")),
                       flag(it, "ethernet"),
                       count(it, "port"),
                       count(it, "mtu"),
                       count(it, "serviceLevel"),
                       count(it, "trafficClass"),
                       count(it, "ackTimeout"),
                       field(it, "pkeyIndex").IsUndefined() ? 0 : count(it, "pkeyIndex")};
  auto gid = field(it, "peerGid").As<Napi::Uint8Array>();
  std::memcpy(path.peer_gid.bytes, gid.Data(), std::min(gid.ByteLength(), sizeof path.peer_gid));
  return path;
}

Napi::Value open_queue(Info info) {
  Poster::Settings settings{to_pointer(field(info[1], "domain")),
                            static_cast<doca::Doorbell>(count(info[1], "doorbell")), count(info[1], "threads"),
                            count(info[1], "patience"), to_window(field(info[1], "sink"))};
  auto open = [settings, ordinal = to_int(info[0])] {
    return std::make_shared<Poster>(*cuda::Device::all().at(ordinal), settings);
  };
  return compute(info.Env(), open, [](Napi::Env env, const auto& it) {
    return object_of(env, {{"handle", to_handle(env, it)}, {"number", it->number()}, {"usesProxy", it->uses_proxy()}});
  });
}

Napi::Value open_channel(Info info) {
  Channel channel{poster_of(info)->queue(), to_window(info[1]), to_window(info[2])};
  poster_of(info)->retain();
  return Napi::Buffer<uint8_t>::Copy(info.Env(), reinterpret_cast<uint8_t*>(&channel), sizeof channel);
}

Napi::Object initialize(Napi::Env env, Napi::Object exports) {
  adopt_error_factory(env, exports);
  exports.Set("deviceCodeVersion", doca::format_version(kDeviceCodeVersion));
  define(exports, "pingPongPtx", [](Info) { return std::string(kPingPongPtx); });
  define(exports, "libraryVersion", [](Info) { return doca::format_version(doca::api().library_version); });
  define(exports, "openQueue", open_queue);
  define(exports, "connect", [](Info info) {
    return in_background(info.Env(), [poster = poster_of(info), path = to_path(info[1])] { poster->connect(path); });
  });
  define(exports, "post", [](Info info) {
    poster_of(info)->set_cancelled(false);
    return on_own_thread(info.Env(), [poster = poster_of(info), local = to_cursor(info[1], info[2]),
                                      remote = to_cursor(info[3], info[4])] { poster->post(*local, *remote); });
  });
  define(exports, "drain", [](Info info) {
    return on_own_thread(info.Env(), [poster = poster_of(info), probe = to_window(info[1])] { poster->drain(probe); });
  });
  define(exports, "openChannel", open_channel);
  define(exports, "closeChannel", [](Info info) { poster_of(info)->release(); });
  define(exports, "cancel", [](Info info) { poster_of(info)->set_cancelled(true); });
  define(exports, "stop", [](Info info) { poster_of(info)->stop(); });
  define(exports, "completed", [](Info info) { return static_cast<double>(poster_of(info)->completed()); });
  define(exports, "close",
         [](Info info) { return on_own_thread(info.Env(), [poster = poster_of(info)] { poster->close(); }); });
  return exports;
}

}  // namespace

NODE_API_MODULE(gpunetio, initialize)

}  // namespace farbuf::bindings
