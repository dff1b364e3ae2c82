// cuda.node. plugins/linux-cuda-doca/addon.ts describes these functions and checks their arguments.
#include <cstring>

#include "bindings/support.h"
#include "cuda/external.h"
#include "cuda/gpudirect.h"
#include "cuda/ipc.h"
#include "cuda/launching.h"
#include "cuda/segments.h"
#include "cuda/surface.h"
#include "cuda/tables.h"

namespace farbuf::bindings {
namespace {

using cuda::Address;
using cuda::Device;
using Info = const Napi::CallbackInfo&;

Device* to_device(const Napi::Value& ordinal) { return Device::all().at(to_int(ordinal)); }
void* to_pointer(const Napi::Value& address) { return reinterpret_cast<void*>(to_u64(address)); }

std::span<uint8_t> to_bytes(const Napi::Value& value) {
  auto array = value.As<Napi::Uint8Array>();
  return {array.Data(), array.ByteLength()};
}

Napi::Value from_table(Napi::Env env, const farbuf_memory& table) {
  auto external = Napi::External<farbuf_memory>::New(env, const_cast<farbuf_memory*>(&table));
  external.TypeTag(&kMemoryTableTag);
  return external;
}

Napi::Value describe_gpudirect(Napi::Env env, const cuda::GpuDirect& support) {
  auto entry = Napi::Object::New(env);
  entry.Set("rdma", support.rdma);
  entry.Set("rdmaWithVmm", support.rdma_with_vmm);
  entry.Set("dmabuf", support.dmabuf);
  entry.Set("ordersWrites", support.orders_writes);
  entry.Set("canFlush", support.can_flush);
  return entry;
}

Napi::Value describe_driver(Napi::Env env, int version) {
  auto devices = Napi::Array::New(env);
  for (Device* device : Device::all()) {
    const cuda::DeviceInfo& info = device->info();
    auto entry = Napi::Object::New(env);
    entry.Set("ordinal", devices.Length());
    entry.Set("kind", info.kind);
    entry.Set("model", info.model);
    entry.Set("busId", info.bus_id);
    entry.Set("capability", info.capability);
    entry.Set("uuid", Napi::Buffer<uint8_t>::Copy(env, info.uuid.bytes, sizeof info.uuid.bytes));
    entry.Set("memoryBytes", static_cast<double>(info.memory_bytes));
    entry.Set("computeMode", info.compute_mode);
    entry.Set("integrated", info.integrated);
    entry.Set("usesHostPointers", info.uses_host_pointers);
    entry.Set("gpuDirect", describe_gpudirect(env, cuda::gpudirect_of(static_cast<int>(devices.Length()))));
    devices.Set(devices.Length(), entry);
  }
  auto driver = Napi::Object::New(env);
  driver.Set("version", version);
  driver.Set("devices", devices);
  return driver;
}

Napi::Value address_in_background(Napi::Env env, std::function<Address()> work) {
  auto address = std::make_shared<Address>();
  return in_background(
      env, [address, work] { *address = work(); }, [address](Napi::Env on) { return Napi::BigInt::New(on, *address); });
}

Napi::Value map_segments(Info info) {
  auto segments = std::make_shared<std::vector<cuda::Segment>>();
  auto given = info[1].As<Napi::Array>();
  for (uint32_t i = 0; i < given.Length(); i++) {
    auto segment = given.Get(i).As<Napi::Object>();
    segments->push_back({Descriptor::duplicate(to_int(segment.Get("fd"))), to_u64(segment.Get("size"))});
  }
  return address_in_background(
      info.Env(), [device = to_device(info[0]), segments, offset = to_u64(info[2]), size = to_u64(info[3])] {
        return cuda::map_segments(*device, segments, offset, size);
      });
}

Napi::Value map_external(Info info) {
  auto made = std::make_shared<std::shared_ptr<cuda::ExternalBuffer>>();
  auto file = std::make_shared<Descriptor>(Descriptor::duplicate(to_int(info[1])));
  return in_background(
      info.Env(),
      [made, file, device = to_device(info[0]), size = to_u64(info[2]), dedicated = info[3].ToBoolean().Value()] {
        *made = std::make_shared<cuda::ExternalBuffer>(*device, std::move(*file), size, dedicated);
      },
      [made](Napi::Env env) {
        auto buffer = Napi::Object::New(env);
        buffer.Set("handle", to_handle(env, *made));
        buffer.Set("address", Napi::BigInt::New(env, (*made)->address()));
        return buffer;
      });
}

Napi::Value export_memory(Info info) {
  Napi::Env env = info.Env();
  Address address = to_u64(info[1]);
  auto exported = Napi::Object::New(env);
  if (auto mapped = cuda::find_segments(address)) {
    auto segments = Napi::Array::New(env);
    for (const cuda::Segment& segment : *mapped->segments) {
      auto entry = Napi::Object::New(env);
      entry.Set("fd", segment.file.get());
      entry.Set("size", static_cast<double>(segment.size));
      segments.Set(segments.Length(), entry);
    }
    exported.Set("segments", segments);
    exported.Set("offset", static_cast<double>(address - mapped->base));
  } else {
    auto [handle, offset] = ipc_handle_of(*to_device(info[0]), address);
    exported.Set("handle", Napi::Buffer<uint8_t>::Copy(env, handle.bytes, sizeof handle.bytes));
    exported.Set("offset", static_cast<double>(offset));
  }
  return exported;
}

void define_memory(Napi::Object exports) {
  define(exports, "deviceTable", [](Info info) { return from_table(info.Env(), cuda::device_table(to_int(info[0]))); });
  define(exports, "pinnedHostTable", [](Info info) { return from_table(info.Env(), cuda::pinned_host_table()); });
  define(exports, "allocate", [](Info info) {
    return address_in_background(
        info.Env(), [device = to_device(info[0]), size = to_u64(info[1])] { return device->allocate_zeroed(size); });
  });
  define(exports, "free", [](Info info) {
    return in_background(info.Env(), [device = to_device(info[0]), at = to_u64(info[1])] { device->free(at); });
  });
  define(exports, "pin", [](Info info) {
    return in_background(info.Env(), [device = to_device(info[0]), host = to_pointer(info[1]), size = to_u64(info[2])] {
      device->pin(host, size);
    });
  });
  define(exports, "unpin", [](Info info) {
    return in_background(info.Env(), [device = to_device(info[0]), at = to_pointer(info[1])] { device->unpin(at); });
  });
  define(exports, "mapIpc", [](Info info) {
    cuda::IpcHandle handle;
    std::span<uint8_t> bytes = to_bytes(info[1]);
    if (bytes.size() != sizeof handle) throw Error(Code::Invalid, "a CUDA IPC handle has 64 bytes");
    std::memcpy(&handle, bytes.data(), sizeof handle);
    return address_in_background(
        info.Env(), [device = to_device(info[0]), handle, offset = to_u64(info[2]), size = to_u64(info[3])] {
          return map_ipc(*device, handle, offset, size);
        });
  });
  define(exports, "mapSegments", map_segments);
  define(exports, "mapExternal", map_external);
  define(exports, "unmapExternal", [](Info info) {
    return in_background(info.Env(), [buffer = from_handle<cuda::ExternalBuffer>(info[0])] { buffer->unmap(); });
  });
  define(exports, "exportMemory", export_memory);
  define(exports, "exportDmabuf", [](Info info) {
    cuda::Dmabuf exported = export_dmabuf(*to_device(info[0]), to_u64(info[1]), to_u64(info[2]));
    auto result = Napi::Object::New(info.Env());
    result.Set("fd", exported.fd);
    result.Set("offset", static_cast<double>(exported.offset));
    return result;
  });
  define(exports, "flushIncomingWrites", [](Info info) {
    return in_background(info.Env(), [device = to_device(info[0])] { flush_incoming_writes(*device); });
  });
  define(exports, "unmapIpc", [](Info info) {
    return in_background(info.Env(), [device = to_device(info[0]), at = to_u64(info[1])] { unmap_ipc(*device, at); });
  });
}

void define_launching(Napi::Object exports) {
  define(exports, "loadModule", [](Info info) {
    std::span<uint8_t> code = to_bytes(info[1]);
    auto module = std::make_shared<std::shared_ptr<cuda::Module>>();
    return in_background(
        info.Env(),
        [module, device = to_device(info[0]), image = std::string(code.begin(), code.end())] {
          *module = std::make_shared<cuda::Module>(*device, image.c_str());
        },
        [module](Napi::Env env) { return to_handle(env, *module); });
  });
  define(exports, "unloadModule", [](Info info) {
    return in_background(info.Env(), [module = from_handle<cuda::Module>(info[0])] { module->unload(); });
  });
  define(exports, "findKernel", [](Info info) {
    const auto& module = from_handle<cuda::Module>(info[0]);
    cuda::FunctionHandle function = module->function(to_string(info[1]));
    auto kernel = Napi::Object::New(info.Env());
    kernel.Set("handle", Napi::External<void>::New(info.Env(), function));
    if (auto sizes = module->parameter_sizes(function)) {
      auto list = Napi::Array::New(info.Env());
      for (size_t size : *sizes) list.Set(list.Length(), static_cast<double>(size));
      kernel.Set("parameterSizes", list);
    }
    return kernel;
  });
  define(exports, "launch", [](Info info) {
    auto function = static_cast<cuda::FunctionHandle>(info[1].As<Napi::External<void>>().Data());
    auto n = info[2].As<Napi::Uint32Array>();
    launch(*to_device(info[0]), function, {{n[0], n[1], n[2]}, {n[3], n[4], n[5]}, n[6]}, to_bytes(info[3]));
  });
  define(exports, "recordEvent",
         [](Info info) { return to_handle(info.Env(), std::make_shared<cuda::Event>(*to_device(info[0]))); });
  define(exports, "waitForEvent", [](Info info) {
    return on_own_thread(info.Env(), [event = from_handle<cuda::Event>(info[0])] { event->wait(); });
  });
}

void define_surfaces(Napi::Object exports) {
  using cuda::Surface;
  define(exports, "createSurface", [](Info info) {
    auto made = std::make_shared<std::shared_ptr<Surface>>();
    Surface::Shape shape{to_u64(info[2]), to_u64(info[3]), to_u64(info[4])};
    return in_background(
        info.Env(),
        [made, shape, device = to_device(info[0]), rows = to_u64(info[1])] {
          *made = std::make_shared<Surface>(*device, shape, rows);
        },
        [made](Napi::Env env) {
          auto surface = Napi::Object::New(env);
          surface.Set("handle", to_handle(env, *made));
          surface.Set("object", Napi::BigInt::New(env, (*made)->object()));
          return surface;
        });
  });
  define(exports, "loadSurface", [](Info info) { from_handle<Surface>(info[0])->load_from_rows(); });
  define(exports, "storeSurface", [](Info info) { from_handle<Surface>(info[0])->store_to_rows(); });
  define(exports, "destroySurface", [](Info info) {
    return in_background(info.Env(), [surface = from_handle<Surface>(info[0])] { surface->destroy(); });
  });
}

Napi::Object initialize(Napi::Env env, Napi::Object exports) {
  adopt_error_factory(env, exports);
  define(exports, "start", [](Info info) {
    auto version = std::make_shared<int>();
    return in_background(
        info.Env(),
        [version] {
          cuda::check(cuda::api().driver_version(version.get()), "read the CUDA driver's version");
          Device::all();
        },
        [version](Napi::Env on) { return describe_driver(on, *version); });
  });
  define_memory(exports);
  define_launching(exports);
  define_surfaces(exports);
  return exports;
}

}  // namespace

NODE_API_MODULE(cuda, initialize)

}  // namespace farbuf::bindings
