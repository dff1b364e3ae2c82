// The cuda.node addon. Its functions are described, and their arguments checked, in plugins/linux-cuda-doca/addon.ts.
#include <cstring>

#include "bindings/support.h"
#include "cuda/external.h"
#include "cuda/gpudirect.h"
#include "cuda/ipc.h"
#include "cuda/launching.h"
#include "cuda/segments.h"
#include "cuda/surface.h"
#include "cuda/tables.h"

namespace farbuf::cuda {
extern const char kDeltasPtx[];
}

namespace farbuf::bindings {
namespace {

using cuda::Address;
using cuda::Device;

Device* to_device(const Napi::Value& ordinal) { return Device::all().at(to_int(ordinal)); }

Napi::Value describe_gpudirect(Napi::Env env, const cuda::GpuDirect& support) {
  return object_of(env, {{"rdma", support.rdma},
                         {"rdmaWithVmm", support.rdma_with_vmm},
                         {"dmabuf", support.dmabuf},
                         {"ordersWrites", support.orders_writes},
                         {"canFlush", support.can_flush}});
}

// Returns the driver's version.
int start_driver() {
  int version = 0;
  cuda::check(cuda::api().driver_version(&version), "read the CUDA driver's version");
  Device::all();
  return version;
}

Napi::Value describe_driver(Napi::Env env, int version) {
  int next = 0;
  auto describe = [&](Device* device) {
    const cuda::DeviceInfo& info = device->info();
    int ordinal = next++;
    return object_of(env, {{"ordinal", ordinal},
                           {"kind", info.kind},
                           {"model", info.model},
                           {"busId", info.bus_id},
                           {"capability", info.capability},
                           {"uuid", to_buffer(env, info.uuid.bytes)},
                           {"memoryBytes", info.memory_bytes},
                           {"computeMode", info.compute_mode},
                           {"integrated", info.integrated},
                           {"usesHostPointers", info.uses_host_pointers},
                           {"gpuDirect", describe_gpudirect(env, cuda::gpudirect_of(ordinal))}});
  };
  return object_of(env, {{"version", version}, {"devices", from_vector(env, Device::all(), describe)}});
}

cuda::Segment to_segment(const Napi::Value& it) {
  return {Descriptor::duplicate(to_int(field(it, "fd"))), to_u64(field(it, "size"))};
}

Napi::Value map_segments(Info info) {
  auto segments = std::make_shared<std::vector<cuda::Segment>>(to_vector(info[1], to_segment));
  auto map = [device = to_device(info[0]), segments, offset = to_u64(info[2]), size = to_u64(info[3])] {
    return cuda::map_segments(*device, segments, offset, size);
  };
  return compute(info.Env(), map, to_bigint);
}

Napi::Value map_external(Info info) {
  auto file = std::make_shared<Descriptor>(Descriptor::duplicate(to_int(info[1])));
  auto map = [file, device = to_device(info[0]), size = to_u64(info[2]), dedicated = info[3].ToBoolean().Value()] {
    return std::make_shared<cuda::ExternalBuffer>(*device, std::move(*file), size, dedicated);
  };
  return compute(info.Env(), map, [](Napi::Env env, const auto& buffer) {
    return object_of(env, {{"handle", to_handle(env, buffer)}, {"address", to_bigint(env, buffer->address())}});
  });
}

Napi::Value export_memory(Info info) {
  Napi::Env env = info.Env();
  Address address = to_u64(info[1]);
  if (auto mapped = cuda::find_segments(address)) {
    auto describe = [&](const cuda::Segment& it) { return object_of(env, {{"fd", it.file.get()}, {"size", it.size}}); };
    return object_of(env,
                     {{"segments", from_vector(env, *mapped->segments, describe)}, {"offset", address - mapped->base}});
  }
  auto [handle, offset] = ipc_handle_of(*to_device(info[0]), address);
  return object_of(env, {{"handle", to_buffer(env, handle.bytes)}, {"offset", offset}});
}

void define_memory(Napi::Object exports) {
  define(exports, "deviceTable",
         [](Info info) { return to_external(info.Env(), &cuda::device_table(to_int(info[0])), kMemoryTableTag); });
  define(exports, "pinnedHostTable",
         [](Info info) { return to_external(info.Env(), &cuda::pinned_host_table(), kMemoryTableTag); });
  define(exports, "allocate", [](Info info) {
    auto allocate = [device = to_device(info[0]), size = to_u64(info[1])] { return device->allocate_zeroed(size); };
    return compute(info.Env(), allocate, to_bigint);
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
    std::span<uint8_t> bytes = to_span(info[1]);
    if (bytes.size() != sizeof handle) throw Error(Code::Invalid, "a CUDA IPC handle has 64 bytes");
    std::memcpy(&handle, bytes.data(), sizeof handle);
    auto map = [device = to_device(info[0]), handle, offset = to_u64(info[2]), size = to_u64(info[3])] {
      return map_ipc(*device, handle, offset, size);
    };
    return compute(info.Env(), map, to_bigint);
  });
  define(exports, "mapSegments", map_segments);
  define(exports, "mapExternal", map_external);
  define(exports, "unmapExternal", [](Info info) {
    return in_background(info.Env(), [buffer = from_handle<cuda::ExternalBuffer>(info[0])] { buffer->unmap(); });
  });
  define(exports, "exportMemory", export_memory);
  define(exports, "exportDmabuf", [](Info info) {
    cuda::Dmabuf exported = export_dmabuf(*to_device(info[0]), to_u64(info[1]), to_u64(info[2]));
    return object_of(info.Env(), {{"fd", exported.fd}, {"offset", exported.offset}});
  });
  define(exports, "flushIncomingWrites", [](Info info) {
    return in_background(info.Env(), [device = to_device(info[0])] { flush_incoming_writes(*device); });
  });
  define(exports, "unmapIpc", [](Info info) {
    return in_background(info.Env(), [device = to_device(info[0]), at = to_u64(info[1])] { unmap_ipc(*device, at); });
  });
}

void define_launching(Napi::Object exports) {
  define(exports, "deltasPtx", [](Info) { return std::string(cuda::kDeltasPtx); });
  define(exports, "loadModule", [](Info info) {
    std::span<uint8_t> code = to_span(info[1]);
    auto load = [device = to_device(info[0]), image = std::string(code.begin(), code.end())] {
      return std::make_shared<cuda::Module>(*device, image.c_str());
    };
    return compute(info.Env(), load, [](Napi::Env env, const auto& module) { return to_handle(env, module); });
  });
  define(exports, "unloadModule", [](Info info) {
    return in_background(info.Env(), [module = from_handle<cuda::Module>(info[0])] { module->unload(); });
  });
  define(exports, "findKernel", [](Info info) {
    const auto& module = from_handle<cuda::Module>(info[0]);
    cuda::FunctionHandle function = module->function(to_string(info[1]));
    auto kernel = object_of(info.Env(), {{"handle", Napi::External<void>::New(info.Env(), function)}});
    if (auto sizes = module->parameter_sizes(function)) kernel.Set("parameterSizes", from_vector(info.Env(), *sizes));
    return kernel;
  });
  define(exports, "launch", [](Info info) {
    auto function = static_cast<cuda::FunctionHandle>(info[1].As<Napi::External<void>>().Data());
    auto n = info[2].As<Napi::Uint32Array>();
    launch(*to_device(info[0]), function, {{n[0], n[1], n[2]}, {n[3], n[4], n[5]}, n[6]}, to_span(info[3]));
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
    Surface::Shape shape{to_u64(info[2]), to_u64(info[3]), to_u64(info[4])};
    auto create = [shape, device = to_device(info[0]), rows = to_u64(info[1])] {
      return std::make_shared<Surface>(*device, shape, rows);
    };
    return compute(info.Env(), create, [](Napi::Env env, const auto& surface) {
      return object_of(env, {{"handle", to_handle(env, surface)}, {"object", to_bigint(env, surface->object())}});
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
  define(exports, "start", [](Info info) { return compute(info.Env(), start_driver, describe_driver); });
  define_memory(exports);
  define_launching(exports);
  define_surfaces(exports);
  return exports;
}

}  // namespace

NODE_API_MODULE(cuda, initialize)

}  // namespace farbuf::bindings
