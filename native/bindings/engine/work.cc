// Bindings that start and cancel copies, checksums and notifications, and that add and remove routes.
#include "bindings/engine/bound_engine.h"

namespace farbuf::bindings {
namespace {

// The ticket, link and deadlines of the next operation. JavaScript writes them to a shared array before each call,
// since reading one Node-API argument takes as long as copying a few kilobytes. WORK in core/native/bindings.ts lists
// the fields in the same order.
struct Work {
  double ticket, link, timeout, elapsed, stall, fence, compression;

  Deadlines deadlines() const {
    Deadlines made{
        .timeout = to_milliseconds(timeout), .stall = to_milliseconds(stall), .fence = to_milliseconds(fence)};
    made.started -= std::chrono::microseconds(static_cast<int64_t>(elapsed * 1000));
    return made;
  }
  Order order(wire::Type type) const {
    return {.ticket = static_cast<Ticket>(ticket), .type = type, .deadlines = deadlines()};
  }
};

// Builds an order from the first two arguments: a share's id and a selection.
Order order_for_share(const Work& work, wire::Type type, Info info) {
  Order order = work.order(type);
  order.share = to_u64(info[0]);
  order.selection = to_layout(info[1]);
  return order;
}

// Builds a read or write order from five arguments: share id, selection, local layout, `writes` and `zeroCopy`.
Order transfer_order(const Work& work, Info info) {
  Order order = order_for_share(work, info[3].As<Napi::Boolean>() ? wire::Type::Write : wire::Type::Read, info);
  order.local = to_layout(info[2]);
  order.zero_copy = info[4].As<Napi::Boolean>();
  order.compression = static_cast<Compression>(work.compression);
  return order;
}

std::string optional_string(const Napi::Value& value) { return value.IsString() ? to_string(value) : std::string(); }

Bytes optional_bytes(const Napi::Value& value) { return value.IsUndefined() ? Bytes() : copy_of(value); }

Napi::Value describe(Napi::Env env, DirectCopies& direct) {
  auto object = Napi::Object::New(env);
  object["table"] = Napi::BigInt::New(env, reinterpret_cast<uint64_t>(&direct.table()));
  define(object, "defineLocal", [&direct](Info info) { direct.define_view(to_u64(info[0]), {to_layout(info[1])}); });
  define(object, "defineRemote", [&direct](Info info) {
    FarShare share{to_u64(info[2]), static_cast<uint32_t>(to_int(info[3])), info[4].ToBoolean(), to_string(info[5])};
    direct.define_view(to_u64(info[0]), {to_layout(info[1]), std::make_shared<FarShare>(std::move(share))});
  });
  define(object, "forget", [&direct](Info info) { direct.forget_view(to_u64(info[0])); });
  define(object, "close", [&direct](Info) { direct.close(); });
  return object;
}

}  // namespace

void define_work(Napi::Object object, std::shared_ptr<BoundEngine> bound) {
  auto array = Napi::Float64Array::New(object.Env(), sizeof(Work) / sizeof(double));
  object["work"] = array;  // this reference also keeps the array alive
  auto* work = reinterpret_cast<Work*>(array.Data());
  auto submit = [=](Order order) { bound->engine().submit(static_cast<Ticket>(work->link), std::move(order)); };

  define(object, "transfer", [=](Info info) { submit(transfer_order(*work, info)); });
  define(object, "transferOnRoute", [=](Info info) {
    Order order = transfer_order(*work, info);
    order.message = optional_bytes(info[7]);
    auto route =
        bound->engine().transfer(static_cast<uint32_t>(to_int(info[5])), optional_string(info[6]), std::move(order));
    return route ? route->id : 0;
  });
  define(object, "addRoute", [=](Info info) {
    Order order = transfer_order(*work, info);
    Route route{count(info[7], "id"), to_u64(field(info[7], "link")),
                static_cast<Route::Sizes>(count(info[7], "sizes")),
                Clock::now() + to_milliseconds(field(info[7], "lifeMs")),
                std::make_shared<std::string>(to_string(field(info[7], "description")))};
    bound->engine().routes().add(RouteKey::of(static_cast<uint32_t>(to_int(info[5])), order, optional_string(info[6])),
                                 order, route);
  });
  define(object, "removeRoute",
         [=](Info info) { bound->engine().routes().remove(static_cast<uint32_t>(to_int(info[0]))); });

  define(object, "openDirectCopies",
         [=](Info info) { return describe(info.Env(), bound->engine().open_direct_copies(work->deadlines())); });

  define(object, "checksumRemote", [=](Info info) { submit(order_for_share(*work, wire::Type::Checksum, info)); });
  define(object, "map", [=](Info info) {
    Order order = order_for_share(*work, wire::Type::Map, info);
    order.writable = info[2].ToBoolean();
    submit(std::move(order));
  });
  define(object, "notify", [=](Info info) {
    Order order = work->order(wire::Type::Notify);
    order.message = optional_bytes(info[0]);
    order.ends_copy = info[1].ToBoolean();
    if (info[2].IsObject()) order.resent = {to_u64(field(info[2], "origin")), to_u64(field(info[2], "sequence"))};
    submit(std::move(order));
  });
  define(object, "copy", [=](Info info) {
    bound->engine().copy(static_cast<Ticket>(work->ticket), to_layout(info[0]), to_layout(info[1]), work->deadlines());
  });
  define(object, "checksum", [=](Info info) {
    bound->engine().checksum(static_cast<Ticket>(work->ticket), to_layout(info[0]), work->deadlines());
  });
  define(object, "cancel", [=](Info info) { bound->engine().cancel(to_u64(info[0]), to_u64(info[1])); });
  define(object, "isBusy", [=](Info) { return bound->engine().busy(); });
}

}  // namespace farbuf::bindings
