#include "bindings/engine/bound_engine.h"
#include "link/tls_pipe.h"

namespace farbuf::bindings {
namespace {

Napi::Value describe(Napi::Env env, const RegionPtr& region) {
  return object_of(
      env, {{"handle", to_handle(env, region)}, {"id", region->id}, {"address", to_bigint(env, region->address)}});
}

// A success with no data, by far the most common event, is passed as just its ticket number.
Napi::Value describe(Napi::Env env, const Event& event) {
  if (event.kind == Event::Kind::Settled && event.status.ok() && event.data.empty() && !event.region && !event.saved) {
    return Napi::Value::From(env, event.ticket);
  }
  static constexpr const char* kKinds[] = {"settled", "notified", "closed", "undelivered"};
  auto object = Napi::Object::New(env);
  object["kind"] = kKinds[static_cast<int>(event.kind)];
  object["ticket"] = event.ticket;
  object["fenced"] = event.fenced;
  object["data"] = to_buffer(env, event.data);
  object["saved"] = static_cast<double>(event.saved);
  if (event.kind == Event::Kind::Undelivered) {
    object["origin"] = Napi::BigInt::New(env, event.notification.origin);
    object["sequence"] = event.notification.sequence;
  }
  if (!event.status.ok()) object["error"] = make_error(env, event.status);
  if (event.status.ok() && event.region) object["region"] = describe(env, event.region);
  return object;
}

Napi::Value describe(Napi::Env env, const ScriptCalls::Call& call) {
  auto object = Napi::Object::New(env);
  object["kind"] = call.writing ? "write" : "read";
  object["id"] = call.id;
  object["region"] = call.region;
  object["extents"] = to_doubles(env, call.extents);
  object["buffer"] = Napi::ArrayBuffer::New(env, const_cast<uint8_t*>(call.host), call.length);
  return object;
}

Napi::Value take_events(BoundEngine& bound, Napi::Env env, bool expected) {
  auto all = Napi::Array::New(env);
  if (!bound.running) return all;
  uint32_t count = 0;
  for (const auto& event : bound.running->take_events(expected)) all[count++] = describe(env, event);
  for (const auto& call : bound.calls->take()) all[count++] = describe(env, call);
  return all;
}

std::vector<Descriptor> own_descriptors(const Napi::Value& value) {
  return to_vector(value, [](const Napi::Value& fd) { return Descriptor::duplicate(to_int(fd)); });
}

void define_memory(Napi::Object object, std::shared_ptr<BoundEngine> bound) {
  define(object, "hostMemory", [=](Info info) {
    return to_handle<Memory>(info.Env(), info[0].ToBoolean() ? std::make_shared<Memory>() : bound->engine().host());
  });
  define(object, "scriptMemory", [=](Info info) {
    auto reached = info[0].IsUndefined() ? nullptr : from_handle<Memory>(info[0]);
    return to_handle<Memory>(info.Env(), std::make_shared<ScriptMemory>(bound->calls, reached));
  });
  define(object, "tableMemory", [](Info info) {
    const auto& table = tagged_table<farbuf_memory>(info[0], kMemoryTableTag, "its table");
    return to_handle<Memory>(info.Env(), std::make_shared<TableMemory>(table));
  });
  define(object, "answer", [=](Info info) {
    bound->calls->answer(to_u64(info[0]), info[1].IsString() ? Status{Code::Device, to_string(info[1])} : Status{});
  });
  define(object, "addRegion", [=](Info info) {
    auto take = info[6].ToBoolean() ? Descriptor::borrow : Descriptor::duplicate;
    Descriptor file = info[3].IsNumber() ? take(to_int(info[3])) : Descriptor();
    auto region = bound->engine().add_region(from_handle<Memory>(info[0]), to_u64(info[1]), to_u64(info[2]),
                                             std::move(file), to_u64(info[4]));
    if (info[5].IsNumber()) region->arena_offset = to_u64(info[5]);
    return describe(info.Env(), region);
  });
  define(object, "restrict", [](Info info) {
    const RegionPtr& region = from_handle<Region>(info[0]);
    region->read_only = info[1].ToBoolean();
    if (!info[2].ToBoolean()) region->mappable = Region::Mappable::No;
  });
  define(object, "retire", [=](Info info) { bound->engine().retire(from_handle<Region>(info[0]), to_u64(info[1])); });
  define(object, "share",
         [=](Info info) { bound->engine().share(to_u64(info[0]), to_layout(info[1]), info[2].ToBoolean()); });
  define(object, "lease",
         [=](Info info) { bound->engine().lease({to_u64(info[0]), to_milliseconds(info[1]), to_u64(info[2])}); });
  define(object, "renew", [=](Info info) { return bound->engine().renew(to_u64(info[0])); });
  define(object, "revoke", [=](Info info) { bound->engine().revoke(to_u64(info[0]), to_u64(info[1])); });
}

LinkOptions link_options(const Napi::Value& value) {
  return {static_cast<int>(count(value, "version")), flag(value, "pumped"), flag(value, "loopback"),
          flag(value, "compresses"), count(value, "peer")};
}

// An older plugin's farbuf_queue struct is shorter. The members that it lacks stay zero in the copy.
farbuf_queue to_queue(const Napi::Value& value) {
  const auto& given = tagged_table<farbuf_queue>(value, kQueueTableTag, "a queue");
  farbuf_queue queue{};
  std::memcpy(&queue, &given, std::min<size_t>(given.struct_size, sizeof queue));
  return queue;
}

void define_links(Napi::Object object, std::shared_ptr<BoundEngine> bound) {
  define(object, "openStreamLink", [=](Info info) {
    bound->engine().open_stream_link(to_u64(info[0]), own_descriptors(info[1]), link_options(info[2]));
  });
  define(object, "encrypt", [](Info info) {
    auto keys = to_vector(info[1], copy_of<uint8_t>);
    auto pipes = std::make_shared<Pipes>();
    auto connect = [=, sockets = std::make_shared<std::vector<Descriptor>>(own_descriptors(info[0])),
                    is_client = info[2].ToBoolean().Value(), timeout = to_milliseconds(info[3])] {
      *pipes = TlsPipe::connect(std::move(*sockets), keys, is_client, timeout);
    };
    return object_of(info.Env(),
                     {{"pipes", to_handle(info.Env(), pipes)}, {"connected", on_own_thread(info.Env(), connect)}});
  });
  define(object, "openEncryptedLink", [=](Info info) {
    bound->engine().open_stream_link(to_u64(info[0]), std::move(*from_handle<Pipes>(info[1])), link_options(info[2]));
  });
  define(object, "openMappingLink", [=](Info info) {
    auto sockets = own_descriptors(info[1]);
    if (sockets.size() != 2) throw Error(Code::Invalid, "a mapping link needs two sockets");
    bound->engine().open_mapping_link(to_u64(info[0]), std::move(sockets[0]), std::move(sockets[1]),
                                      from_handle<Memory>(info[2]), link_options(info[3]),
                                      to_vector(info[4], from_handle<Memory>));
  });
  define(object, "openMessageLink", [=](Info info) {
    auto queues = to_vector(info[2], to_queue);
    bound->engine().open_message_link(to_u64(info[0]), own_descriptors(info[1]), queues, link_options(info[3]));
  });
  define(object, "openHeartbeat", [=](Info info) {
    bound->engine().watcher().start_heartbeat(to_u64(info[0]), Descriptor::duplicate(to_int(info[1])),
                                              Milliseconds(to_u64(info[2])), Milliseconds(to_u64(info[3])));
  });
  define(object, "closeLink", [=](Info info) {
    bound->engine().watcher().stop_heartbeat(to_u64(info[0]));
    bound->engine().close_link(to_u64(info[0]), {Code::PeerLost, to_string(info[1])});
  });
  define(object, "counters", [=](Info info) {
    LinkCounters counters = bound->engine().counters(to_u64(info[0]));
    return object_of(info.Env(), {{"bytesRead", counters.bytes_read},
                                  {"bytesWritten", counters.bytes_written},
                                  {"failures", counters.failures},
                                  {"inProgress", counters.in_progress}});
  });
  define(object, "notificationCounts", [=](Info info) {
    auto link = bound->engine().find_link(to_u64(info[0]));
    auto [sent, answered] = link ? link->notification_counts() : NotificationCounts{};
    return to_doubles(info.Env(), std::vector{static_cast<double>(sent), static_cast<double>(answered)});
  });
  define(object, "unusedMs", [=](Info info) {
    return std::chrono::duration<double, std::milli>(bound->engine().unused_for(to_u64(info[0]))).count();
  });
}

Napi::Value create_engine(Info creation) {
  Napi::Env env = creation.Env();
  auto bound = std::make_shared<BoundEngine>();
  // The finalizer holds `bound`, which keeps the engine alive while its threads can still call `wake`.
  bound->wake =
      Napi::ThreadSafeFunction::New(env, creation[0].As<Napi::Function>(), "farbuf", 0, 1, [bound](Napi::Env) {});
  auto wake = [function = bound->wake] { function.NonBlockingCall(); };
  bound->calls = std::make_shared<ScriptCalls>(wake);
  bound->running = std::make_unique<Engine>(wake, std::chrono::microseconds(to_u64(creation[1])));
  // If a worker thread exits without close(), stop the engine so that its threads cannot call into the dead worker.
  bound->cleanup = env.AddCleanupHook(
      +[](BoundEngine* ending) {
        ending->calls->close();
        ending->running.reset();
      },
      bound.get());

  auto object = Napi::Object::New(env);
  define_memory(object, bound);
  define_links(object, bound);
  define_one_sided(object, bound);
  define_work(object, bound);
  define(object, "takeEvents", [=](Info info) { return take_events(*bound, info.Env(), info[0].ToBoolean()); });
  define(object, "close", [=](Info info) {
    bound->engine();
    bound->cleanup.Remove(info.Env());
    bound->calls->close();
    auto closing = std::make_shared<std::unique_ptr<Engine>>(std::move(bound->running));
    return in_background(
        info.Env(), [closing] { closing->reset(); },
        [bound](Napi::Env owner) {
          bound->wake.Release();
          return owner.Undefined();
        });
  });
  return object;
}

}  // namespace

void export_engine(Napi::Object exports) {
  define(exports, "drainMs", [](Info) { return static_cast<double>(OneSidedLink::kDrain.count()); });
  define(exports, "createEngine", create_engine);
  define(exports, "canEncrypt", [](Info) { return openssl::api() != nullptr; });
}

}  // namespace farbuf::bindings
