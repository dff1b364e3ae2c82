// Typed in plugins/tinygpu-driverkit/addon.ts. A descriptor of -1 means none.
#include <vector>

#include "bindings/support.h"
#include "tinygpu/calls.h"

namespace farbuf::bindings {
namespace {

std::span<uint8_t> bytes_of(const Napi::Value& value) {
  auto array = value.As<Napi::Uint8Array>();
  return {array.Data(), array.ByteLength()};
}

// One request and its reply. It copies the descriptor and buffers, so JavaScript may release its own meanwhile.
struct Exchange {
  Socket socket;
  Milliseconds timeout;
  std::vector<std::vector<uint8_t>> writes;
  std::vector<uint8_t> reply;
  Descriptor passed;
  bool answered = false;

  void run() {
    for (auto& write : writes) {
      if (!tinygpu::send(socket, write, timeout)) return;
    }
    answered = tinygpu::receive(socket, reply, timeout, passed);
  }
};

Napi::Value exchange(const Napi::CallbackInfo& info) {
  auto work = std::make_shared<Exchange>(
      Exchange{Socket(Descriptor::duplicate(to_int(info[0]))), Milliseconds(to_u64(info[3]))});
  auto writes = info[1].As<Napi::Array>();
  for (uint32_t i = 0; i < writes.Length(); i++) {
    auto bytes = bytes_of(writes.Get(i));
    work->writes.emplace_back(bytes.begin(), bytes.end());
  }
  work->reply.resize(to_u64(info[2]));
  auto result = [work](Napi::Env env) -> Napi::Value {
    if (!work->answered) return env.Undefined();
    auto object = Napi::Object::New(env);
    object["bytes"] = Napi::Buffer<uint8_t>::Copy(env, work->reply.data(), work->reply.size());
    object["fd"] = work->passed.release();
    return object;
  };
  return in_background(info.Env(), [work] { work->run(); }, result);
}

void send_descriptor(const Napi::CallbackInfo& info) {
  Socket socket(Descriptor::duplicate(to_int(info[0])));
  uint8_t carrier = 0;
  if (!tinygpu::send(socket, {&carrier, 1}, Milliseconds(0), to_int(info[1]))) {
    throw Error(Code::Limit, "the socket is too full to take a descriptor");
  }
}

Napi::Value socket_pair(const Napi::CallbackInfo& info) {
  auto [a, b] = Socket::pair();
  auto pair = Napi::Array::New(info.Env(), 2);
  pair[0u] = a.release();
  pair[1u] = b.release();
  return pair;
}

Napi::Object initialise(Napi::Env env, Napi::Object exports) {
  using Call = const Napi::CallbackInfo&;
  adopt_error_factory(env, exports);
  define(exports, "tryLock", [](Call info) { return tinygpu::try_lock(to_string(info[0])).release(); });
  define(exports, "tryConnect", [](Call info) { return tinygpu::try_connect(to_string(info[0])).release(); });
  define(exports, "exchange", exchange);
  define(exports, "sendDescriptor", send_descriptor);
  define(exports, "socketPair", socket_pair);
  define(exports, "close", [](Call info) { Descriptor closing(to_int(info[0])); });
  define(exports, "addressOf",
         [](Call info) { return Napi::BigInt::New(info.Env(), reinterpret_cast<uint64_t>(bytes_of(info[0]).data())); });
  define(exports, "bufferOver", [](Call info) {
    return Napi::ArrayBuffer::New(info.Env(), reinterpret_cast<void*>(to_u64(info[0])), to_u64(info[1]));
  });
  return exports;
}

}  // namespace

NODE_API_MODULE(tinygpu, initialise)

}  // namespace farbuf::bindings
