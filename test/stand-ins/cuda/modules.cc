#include <atomic>
#include <cstdio>
#include <cstring>
#include <list>

#include "cpu_kernels.h"

namespace farbuf::cuda {

struct OpaqueFunction {
  ModuleHandle module;
  const CpuKernel& kernel;
};

// Modules are never deleted, so that using an unloaded module returns an error instead of crashing.
struct OpaqueModule {
  int device;
  std::atomic<bool> loaded = true;
  std::list<OpaqueFunction> functions;
};

namespace {

void require_usable(ModuleHandle module) {
  require(module->loaded && module->device == current_device(), kInvalidHandle);
}

size_t offset_of(const CpuKernel& kernel, size_t index) {
  size_t offset = 0;
  for (size_t i = 0;; offset += kernel.parameter_sizes[i++]) {
    size_t alignment = std::min<size_t>(kernel.parameter_sizes[i], 8);
    offset = (offset + alignment - 1) / alignment * alignment;
    if (i == index) return offset;
  }
}

Arguments copy_arguments(const CpuKernel& kernel, void** parameters, void** extra) {
  const auto& sizes = kernel.parameter_sizes;
  require(!parameters != !extra, kInvalidValue);
  if (extra) {
    auto key = [&](int i) { return reinterpret_cast<intptr_t>(extra[i]); };
    require(key(0) == kLaunchBuffer && key(2) == kLaunchBufferSize && key(4) == 0, kInvalidValue);
    require(*static_cast<size_t*>(extra[3]) == offset_of(kernel, sizes.size() - 1) + sizes.back(), kInvalidValue);
  }
  Arguments arguments;
  for (size_t i = 0; i < sizes.size(); i++) {
    auto* bytes = extra ? static_cast<uint8_t*>(extra[1]) + offset_of(kernel, i) : static_cast<uint8_t*>(parameters[i]);
    arguments.emplace_back(bytes, bytes + sizes[i]);
  }
  return arguments;
}

void write_log(unsigned count, const int* options, void** values, const char* text) {
  char* log = nullptr;
  size_t size = 0;
  for (unsigned i = 0; i < count; i++) {
    if (options[i] == kJitErrorLog) log = static_cast<char*>(values[i]);
    if (options[i] == kJitErrorLogSize) size = reinterpret_cast<size_t>(values[i]);
  }
  if (log) std::snprintf(log, size, "%s", text);
}

}  // namespace

Result cuModuleLoadDataEx(ModuleHandle* module, const void* image, unsigned count, int* options, void** values) {
  return entry([&] {
    int device = current_device();
    std::string_view ptx = static_cast<const char*>(image);
    require(ptx.find(".version") != ptx.npos, kInvalidImage);
    std::vector<const CpuKernel*> named;
    for (const CpuKernel& kernel : cpu_kernels()) {
      if (ptx.find(std::string(".entry ") + kernel.name + "(") != ptx.npos) named.push_back(&kernel);
    }
    if (named.empty()) write_log(count, options, values, "ptxas application ptx input; fatal   : no known kernel");
    require(!named.empty(), kInvalidPtx);
    *module = new OpaqueModule{device};
    for (const CpuKernel* kernel : named) (*module)->functions.push_back({*module, *kernel});
  });
}

Result cuModuleUnload(ModuleHandle module) {
  return entry([&] {
    require_usable(module);
    module->loaded = false;
  });
}

Result cuModuleGetFunction(FunctionHandle* function, ModuleHandle module, const char* name) {
  return entry([&] {
    require_usable(module);
    *function = nullptr;
    for (OpaqueFunction& each : module->functions) {
      if (std::strcmp(each.kernel.name, name) == 0) *function = &each;
    }
    require(*function != nullptr, kNotFound);
  });
}

Result cuFuncGetParamInfo(FunctionHandle function, size_t index, size_t* offset, size_t* size) {
  return entry([&] {
    require(index < function->kernel.parameter_sizes.size(), kInvalidValue);
    *offset = offset_of(function->kernel, index);
    *size = function->kernel.parameter_sizes[index];
  });
}

Result cuFuncSetAttribute(FunctionHandle function, int attribute, int value) {
  return entry([&] {
    require_usable(function->module);
    require(attribute == kFunctionMaxSharedBytes && value <= 227 << 10, kInvalidValue);
  });
}

Result cuLaunchKernel(FunctionHandle function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                      unsigned block_y, unsigned block_z, unsigned, StreamHandle stream, void** parameters,
                      void** extra) {
  return entry([&] {
    require_usable(function->module);
    require(grid_x > 0 && block_x > 0 && block_x <= 1024, kInvalidValue);
    require(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1, kInvalidValue);  // run_grid is 1-D only
    trace(std::string("kernel ") + function->kernel.name);
    enqueue(stream, [=, arguments = copy_arguments(function->kernel, parameters, extra)] {
      require(function->module->loaded, kIllegalAddress);
      run_grid(function->kernel, function->module->device, grid_x, block_x, arguments);
    });
  });
}

}  // namespace farbuf::cuda
