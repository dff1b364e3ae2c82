// The engine's functions for one-sided links. core/native/bindings.ts describes them.
#include "bindings/engine/bound_engine.h"

namespace farbuf::bindings {
namespace {

OneSidedKeys::Words to_words(const Napi::Value& value) {
  if (!value.IsTypedArray() || value.As<Napi::TypedArray>().TypedArrayType() != napi_biguint64_array)
    throw Error(Code::Invalid, "a key to keep must be a BigUint64Array");
  return copy_of<uint64_t>(value);
}

wire::Type to_type(const Napi::Value& writes) { return writes.ToBoolean() ? wire::Type::Write : wire::Type::Read; }

}  // namespace

void define_one_sided(Napi::Object object, std::shared_ptr<BoundEngine> bound) {
  auto link = [bound](Info info) {
    bound->engine();  // throws once the engine has closed
    return from_handle<OneSidedLink>(info[0]);
  };
  define(object, "openOneSidedLink", [=](Info info) {
    auto poster = tagged_table<farbuf_poster>(info[1], kPosterTableTag, "a table", sizeof(farbuf_poster));
    return to_handle(info.Env(), bound->engine().open_one_sided_link(to_u64(info[0]), poster));
  });
  define(object, "keepRemoteKey",
         [=](Info info) { link(info)->keep_remote_key(to_u64(info[1]), to_layout(info[2]), to_words(info[3])); });
  define(object, "keepLocalKey",
         [=](Info info) { link(info)->keep_local_key(to_u64(info[1]), to_type(info[2]), to_words(info[3])); });
  define(object, "withdrawLocalKey", [=](Info info) {
    link(info)->withdraw_local_key(to_u64(info[1]), to_type(info[2]),
                                   bound->engine().settle_on_release(to_u64(info[3])));
  });
  define(object, "notifyOn", [=](Info info) { link(info)->notify_on(bound->engine().find_link(to_u64(info[1]))); });
  define(object, "hasMoves", [=](Info info) { return link(info)->unused_for().count() == 0; });
  // Tells the link whether the peer has stopped. Does nothing once the engine has closed, since no copy is waiting.
  define(object, "reportPeer", [=](Info info) {
    if (bound->running) link(info)->report_peer(info[1].ToBoolean());
  });
  define(object, "addGrant", [=](Info info) {
    auto grant = tagged_table<farbuf_grant>(info[1], kGrantTableTag, "a table", sizeof(farbuf_grant));
    return to_handle(info.Env(), bound->engine().add_grant(to_u64(info[0]), grant));
  });
  define(object, "endGrant",
         [](Info info) { from_handle<Job>(info[0])->finish({Code::Stale, "the key was revoked"}); });
}

}  // namespace farbuf::bindings
