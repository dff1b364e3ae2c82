// Socket calls that Node lacks, for serving local clients: passing descriptors, and reading the other end's user id.
#include "base/platform.h"
#include "base/socket.h"
#include "bindings/engine/exports.h"
#include "engine/region.h"

namespace farbuf::bindings {
namespace {

Socket borrow_socket(const Napi::Value& fd) { return Socket(Descriptor::duplicate(to_int(fd))); }

void send_descriptor(Info info) {
  auto byte = static_cast<uint8_t>(to_int(info[1]));
  iovec data{&byte, 1};
  if (borrow_socket(info[0]).send_some({&data, 1}, to_int(info[2])) == 0) {
    throw Error(Code::Limit, "the client is not reading the descriptors that it asked for");
  }
}

Napi::Value receive_descriptor(Info info) {
  uint8_t byte;
  iovec data{&byte, 1};
  Descriptor passed;
  if (borrow_socket(info[0]).receive_some({&data, 1}, &passed) == 0) return info.Env().Undefined();
  if (!passed) throw Error(Code::Limit, "a file descriptor did not arrive; the node may have too many open");
  return Napi::Number::New(info.Env(), passed.release());
}

}  // namespace

void export_clients(Napi::Object exports) {
  define(exports, "peerUser", [](Info info) { return platform::peer_user(to_int(info[0])); });
  define(exports, "sendDescriptor", send_descriptor);
  define(exports, "receiveDescriptor", receive_descriptor);
  define(exports, "fileOf", [](Info info) {
    const RegionPtr& region = from_handle<Region>(info[0]);
    auto offset = static_cast<double>(region->arena_offset.value_or(0));
    return to_doubles(info.Env(), {static_cast<double>(region->file.get()), offset});
  });
}

}  // namespace farbuf::bindings
