// The verbs.node addon. plugins/verbs/addon.ts describes its functions. Their callers must check the arguments.
#include <net/if.h>

#include <algorithm>
#include <cstring>

#include "bindings/queues.h"
#include "verbs/measure.h"
#include "verbs/pump.h"
#include "verbs/staged_queue.h"
#include "verbs/tables.h"

namespace farbuf::bindings {
namespace {

using namespace verbs;

Napi::Value describe_ports(Napi::Env env, const Device& device) {
  static constexpr const char* kGidTypes[] = {"IB", "RoCE v1", "RoCE v2"};
  auto ports = Napi::Array::New(env);
  std::vector<ibv_gid_entry> all = device.gids();
  for (unsigned number = 1; number <= device.limits().phys_port_cnt; number++) {
    ibv_port_attr port = device.port(static_cast<int>(number));
    auto gids = Napi::Array::New(env);
    for (const ibv_gid_entry& entry : all) {
      if (entry.port_num != number || entry.gid_type >= std::size(kGidTypes)) continue;
      char name[IF_NAMESIZE] = "";
      if (entry.ndev_ifindex) ::if_indextoname(entry.ndev_ifindex, name);
      gids.Set(gids.Length(), object_of(env, {{"index", entry.gid_index},
                                              {"type", kGidTypes[entry.gid_type]},
                                              {"interface", std::string(name)},
                                              {"bytes", to_buffer(env, entry.gid.raw)}}));
    }
    ports.Set(ports.Length(), object_of(env, {{"number", number},
                                              {"active", port.state == IBV_PORT_ACTIVE},
                                              {"ethernet", port.link_layer == IBV_LINK_LAYER_ETHERNET},
                                              {"needsGlobalHeader", (port.flags & IBV_QPF_GRH_REQUIRED) != 0},
                                              {"lid", port.lid},
                                              {"mtu", 128 << port.active_mtu},
                                              {"gids", gids}}));
  }
  return ports;
}

constexpr uint32_t kSoftRoceVendor = 0xffffff;

void define_devices(Napi::Object exports) {
  define(exports, "listDevices", [](Info info) {
    return compute(info.Env(), list_devices, [](Napi::Env env, const std::vector<Listing>& listings) {
      return from_vector(env, listings, [&](const Listing& it) {
        return object_of(env, {{"name", it.name}, {"path", it.sysfs_path}, {"supported", it.infiniband_transport}});
      });
    });
  });
  define(exports, "takesDmabuf", [](Info) { return api().register_dmabuf != nullptr; });
  define(exports, "openDevice", [](Info info) {
    return compute(
        info.Env(), [name = to_string(info[0])] { return std::make_shared<Device>(name); },
        [](Napi::Env env, std::shared_ptr<Device>& device) {
          const ibv_device_attr& limits = device->limits();
          return object_of(env, {{"handle", to_handle(env, device)},
                                 {"domain", Napi::BigInt::New(env, reinterpret_cast<uint64_t>(device->domain()))},
                                 {"reads", std::min({limits.max_qp_rd_atom, limits.max_qp_init_rd_atom, 128})},
                                 {"hasWindows", limits.max_mw > 0},
                                 {"isSoftRoce", limits.vendor_id == kSoftRoceVendor},
                                 {"largestRegistration", static_cast<double>(limits.max_mr_size)}});
        });
  });
  define(exports, "ports", [](Info info) { return describe_ports(info.Env(), *from_handle<Device>(info[0])); });
  define(exports, "addressOf", address_of);
  define(exports, "register", [](Info info) {
    Registration::Request request{to_int(field(info[1], "dmabuf")), to_u64(field(info[1], "start")),
                                  to_u64(field(info[1], "length")), to_u64(field(info[1], "iova")),
                                  count(info[1], "access")};
    return compute(
        info.Env(),
        [device = from_handle<Device>(info[0]), request] { return std::make_shared<Registration>(device, request); },
        [](Napi::Env env, std::shared_ptr<Registration>& it) {
          return object_of(
              env, {{"handle", to_handle(env, it)}, {"localKey", it->local_key()}, {"remoteKey", it->remote_key()}});
        });
  });
  define(exports, "deregister", [](Info info) {
    return in_background(info.Env(), [registration = from_handle<Registration>(info[0])] { registration->release(); });
  });
}

Grant::Window to_window(const Napi::Value& it) {
  return {from_handle<Registration>(field(it, "registration")), to_u64(field(it, "iova")), to_u64(field(it, "length")),
          count(it, "access")};
}

void define_grants(Napi::Object exports) {
  define(exports, "createGrant", [](Info info) {
    auto lent = lend(std::make_shared<Grant>());
    return object_of(info.Env(), {{"handle", to_handle(info.Env(), lent->subject)},
                                  {"table", to_external(info.Env(), &lent->table, kGrantTableTag, lent)}});
  });
  define(exports, "grantRegistration",
         [](Info info) { from_handle<Grant>(info[0])->add(from_handle<Registration>(info[1])); });
  define(exports, "grantWindows", [](Info info) {
    return compute(
        info.Env(),
        [grant = from_handle<Grant>(info[0]), binder = from_handle<Rail>(info[1]),
         windows = to_vector(info[2], to_window)] { return grant->bind(*binder, windows); },
        [](Napi::Env env, const std::vector<uint32_t>& keys) { return from_vector(env, keys); });
  });
  define(exports, "revokeGrant", [](Info info) {
    return in_background(info.Env(), [grant = from_handle<Grant>(info[0])] { grant->revoke(); });
  });
}

Rail::Path to_path(const Napi::Value& it) {
  Rail::Path path{
      to_string(field(it, "label")),
      to_vector(field(it, "peerQueuePairs"), [](Napi::Value n) { return static_cast<uint32_t>(to_u64(n)); }),
      count(it, "sequence"),
      count(it, "peerSequence"),
      static_cast<uint16_t>(count(it, "peerLid")),
      {},
      to_int(field(it, "gidIndex")),
      count(it, "mtu"),
      count(it, "reads"),
      count(it, "serviceLevel"),
      count(it, "trafficClass"),
      count(it, "ackTimeout")};
  auto gid = field(it, "peerGid").As<Napi::Uint8Array>();
  std::memcpy(path.peer_gid.raw, gid.Data(), std::min(gid.ByteLength(), sizeof path.peer_gid));
  return path;
}

void define_rails(Napi::Object exports) {
  define(exports, "createRail", [](Info info) {
    Rail::Shape shape{to_int(field(info[1], "port")), count(info[1], "queuePairs"), count(info[1], "depth"),
                      count(info[1], "inlineBytes")};
    shape.pkey_index = count(info[1], "pkeyIndex");
    return compute(
        info.Env(), [device = from_handle<Device>(info[0]), shape] { return std::make_shared<Rail>(device, shape); },
        [](Napi::Env env, std::shared_ptr<Rail>& rail) {
          return object_of(env, {{"handle", to_handle(env, rail)}, {"queuePairs", from_vector(env, rail->numbers())}});
        });
  });
  define(exports, "connectRail", [](Info info) {
    return in_background(info.Env(),
                         [rail = from_handle<Rail>(info[0]), path = to_path(info[1])] { rail->connect(path); });
  });
  define(exports, "closeRail",
         [](Info info) { return in_background(info.Env(), [rail = from_handle<Rail>(info[0])] { rail->close(); }); });
}

void define_staged_queues(Napi::Object exports) {
  define(exports, "createStagedQueue", [](Info info) {
    return create_queue(info.Env(), [rail = from_handle<Rail>(info[0]), node = to_int(info[1])] {
      return std::make_shared<StagedQueue>(*rail, node);
    });
  });
  define(exports, "connectStagedQueue", [](Info info) {
    return in_background(info.Env(), [queue = from_handle<StagedQueue>(info[0]), peer = to_queue_address(info[1])] {
      queue->connect(peer);
    });
  });
  define(exports, "closeStagedQueue",
         [](Info info) { return close_unless_lent(info.Env(), from_handle<StagedQueue>(info[0])); });
}

KeyTable to_table(const Napi::Value& value) { return KeyTable::of_triples(to_span<uint64_t>(value)); }

RailKeys to_rail_keys(const Napi::Value& it) {
  return {count(it, "rail"), to_table(field(it, "local")), to_table(field(it, "remote"))};
}

// A pump and its callback into JavaScript. The callback keeps the process alive only while jobs are unfinished.
struct Reporter {
  Napi::ThreadSafeFunction calls;
  size_t unfinished = 0;
  uint64_t last_id = uint64_t{1} << 63;  // starts high to avoid the engine's tickets, which are also job ids
  bool released = false;
  std::shared_ptr<Pump> pump;
};

void define_pumps(Napi::Object exports) {
  define(exports, "startPump", [](Info info) {
    auto reporter = std::make_shared<Reporter>();
    // The finalizer also runs when the process or worker exits. It stops the pump, which must not call back after that.
    reporter->calls = Napi::ThreadSafeFunction::New(info.Env(), info[1].As<Napi::Function>(), "farbuf.verbs", 0, 1,
                                                    [reporter](Napi::Env) {
                                                      reporter->released = true;
                                                      if (reporter->pump) reporter->pump->stop();
                                                    });
    reporter->calls.Unref(info.Env());
    Pump::Settings settings;
    settings.progress = [calls = reporter->calls] { calls.NonBlockingCall(); };
    try {
      reporter->pump = std::make_shared<Pump>(to_vector(info[0], from_handle<Rail>), settings);
    } catch (...) {
      reporter->calls.Release();
      throw;
    }
    return to_handle(info.Env(), reporter);
  });
  define(exports, "posterTable", [](Info info) {
    auto lent = lend(from_handle<Reporter>(info[0])->pump);
    return to_external(info.Env(), &lent->table, kPosterTableTag, lent);
  });
  define(exports, "addRail", [](Info info) {
    return compute(
        info.Env(),
        [pump = from_handle<Reporter>(info[0])->pump, rail = from_handle<Rail>(info[1])] { return pump->add(rail); },
        [](Napi::Env env, size_t index) { return Napi::Number::New(env, static_cast<double>(index)); });
  });
  define(exports, "runPumpOn",
         [](Info info) { from_handle<Reporter>(info[0])->pump->run_on(to_span<uint32_t>(info[1])); });
  define(exports, "submit", [](Info info) {
    const auto& reporter = from_handle<Reporter>(info[0]);
    if (reporter->released) throw Error(Code::PeerLost, "the link was closed");
    auto job = std::make_shared<Job>();
    job->id = ++reporter->last_id;
    job->writes = flag(info[1], "writes");
    job->local_is_host = flag(info[1], "localIsHost");
    job->local = Cursor(copy_of<double>(field(info[1], "local")));
    job->remote = Cursor(copy_of<double>(field(info[1], "remote")));
    job->rail_keys = std::make_shared<std::vector<RailKeys>>(to_vector(field(info[1], "railKeys"), to_rail_keys));
    auto promise = Napi::Promise::Deferred::New(info.Env());
    job->done = [promise, owner = reporter.get()](const Status& status) {
      owner->calls.NonBlockingCall([promise, owner, status](Napi::Env env, Napi::Function) {
        if (--owner->unfinished == 0 && !owner->released) owner->calls.Unref(env);
        if (status.ok()) return promise.Resolve(env.Undefined());
        promise.Reject(make_error(env, status));
      });
    };
    if (reporter->unfinished++ == 0) reporter->calls.Ref(info.Env());
    reporter->pump->submit(job);
    return object_of(info.Env(), {{"id", to_bigint(info.Env(), job->id)}, {"done", promise.Promise()}});
  });
  define(exports, "cancel", [](Info info) { from_handle<Reporter>(info[0])->pump->cancel(to_u64(info[1])); });
  define(exports, "sever", [](Info info) { from_handle<Reporter>(info[0])->pump->sever(to_string(info[1])); });
  define(exports, "stopPump", [](Info info) {
    const auto& reporter = from_handle<Reporter>(info[0]);
    return in_background(
        info.Env(), [reporter] { reporter->pump->stop(); },
        [reporter](Napi::Env env) {
          if (!std::exchange(reporter->released, true)) reporter->calls.Release();
          return env.Undefined();
        });
  });
}

Workload to_workload(const Napi::Value& it) {
  return {flag(it, "writes"), count(it, "size"), to_u64(field(it, "messages")),
          field(it, "seconds").As<Napi::Number>().DoubleValue(), count(it, "depth")};
}

Napi::Value from_timings(Napi::Env env, const Timings& it) {
  return object_of(env, {{"messages", it.messages},
                         {"seconds", it.seconds},
                         {"posted", to_doubles(env, it.posted)},
                         {"completed", to_doubles(env, it.completed)}});
}

void define_measuring(Napi::Object exports) {
  define(exports, "measureBandwidth", [](Info info) {
    auto work = [rails = to_vector(info[0], from_handle<Rail>), rail_keys = to_vector(info[1], to_rail_keys),
                 load = to_workload(info[2])] { return measure_bandwidth(rails, rail_keys, load); };
    return compute(info.Env(), work, from_timings);
  });
  define(exports, "measureLatency", [](Info info) {
    auto work = [rail = from_handle<Rail>(info[0]), keys = to_rail_keys(info[1]),
                 inbox = reinterpret_cast<const uint8_t*>(to_u64(info[2])), starts = info[3].ToBoolean().Value(),
                 load = to_workload(info[4])] { return measure_latency(*rail, keys, inbox, starts, load); };
    return compute(info.Env(), work, from_timings);
  });
}

Napi::Object initialize(Napi::Env env, Napi::Object exports) {
  adopt_error_factory(env, exports);
  define_devices(exports);
  define_grants(exports);
  define_rails(exports);
  define_staged_queues(exports);
  define_pumps(exports);
  define_measuring(exports);
  return exports;
}

}  // namespace

NODE_API_MODULE(verbs, initialize)

}  // namespace farbuf::bindings
