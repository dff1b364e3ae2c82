// plugins/tinygpu-driverkit/addon.ts declares these functions. A descriptor of -1 means none.
#include <array>

#include "bindings/support.h"
#include "tinygpu/calls.h"

namespace farbuf::bindings {
namespace {

// One request and its reply. It copies the descriptor and buffers, so JavaScript may release its own meanwhile.
struct Exchange {
  Socket socket;
  Milliseconds timeout;
  std::vector<Bytes> writes;
  Bytes reply;
  Descriptor passed;
  bool answered = false;

  void run() {
    for (auto& write : writes) {
      if (!tinygpu::send(socket, write, timeout)) return;
    }
    answered = tinygpu::receive(socket, reply, timeout, passed);
  }
};

Napi::Value exchange(Info info) {
  auto work =
      std::make_shared<Exchange>(Exchange{Socket(Descriptor::duplicate(to_int(info[0]))), Milliseconds(to_u64(info[3])),
                                          to_vector(info[1], copy_of<uint8_t>), Bytes(to_u64(info[2]))});
  auto result = [work](Napi::Env env) -> Napi::Value {
    if (!work->answered) return env.Undefined();
    return object_of(env, {{"bytes", to_buffer(env, work->reply)}, {"fd", work->passed.release()}});
  };
  return in_background(info.Env(), [work] { work->run(); }, result);
}

void send_descriptor(Info info) {
  Socket socket(Descriptor::duplicate(to_int(info[0])));
  uint8_t carrier = 0;
  if (!tinygpu::send(socket, {&carrier, 1}, Milliseconds(0), to_int(info[1]))) {
    throw Error(Code::Limit, "the socket is too full to take a descriptor");
  }
}

Napi::Value socket_pair(Info info) {
  auto [a, b] = Socket::pair();
  return from_vector(info.Env(), std::array{a.release(), b.release()});
}

Napi::Object initialise(Napi::Env env, Napi::Object exports) {
  adopt_error_factory(env, exports);
  define(exports, "tryLock", [](Info info) { return tinygpu::try_lock(to_string(info[0])).release(); });
  define(exports, "tryConnect", [](Info info) { return tinygpu::try_connect(to_string(info[0])).release(); });
  define(exports, "exchange", exchange);
  define(exports, "sendDescriptor", send_descriptor);
  define(exports, "socketPair", socket_pair);
  define(exports, "close", [](Info info) { Descriptor closing(to_int(info[0])); });
  define(exports, "addressOf", address_of);
  define(exports, "bufferOver", buffer_over);
  return exports;
}

}  // namespace

NODE_API_MODULE(tinygpu, initialise)

}  // namespace farbuf::bindings
