// Devices, contexts and error names.
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <vector>

#include "stand_in.h"

namespace farbuf::cuda {

struct OpaqueContext {
  std::atomic<bool> retained;
  std::atomic<Result> fault;
  std::atomic<bool> peers[kMostDevices];
};

namespace {

constexpr Result kDeviceUnavailable = 46;
constexpr uint64_t kExclusiveProcess = 3;

struct ErrorText {
  Result result;
  const char* name;
  const char* words;
};

constexpr ErrorText kErrors[] = {
    {kInvalidValue, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {kOutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {kNotInitialized, "CUDA_ERROR_NOT_INITIALIZED", "initialization error"},
    {kDeviceUnavailable, "CUDA_ERROR_DEVICE_UNAVAILABLE", "CUDA-capable device(s) is/are busy or unavailable"},
    {kInvalidDevice, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    {kInvalidImage, "CUDA_ERROR_INVALID_IMAGE", "device kernel image is invalid"},
    {kInvalidContext, "CUDA_ERROR_INVALID_CONTEXT", "invalid device context"},
    {kPeerAccessUnsupported, "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED", "peer access is not supported"},
    {kInvalidPtx, "CUDA_ERROR_INVALID_PTX", "a PTX JIT compilation failed"},
    {kInvalidHandle, "CUDA_ERROR_INVALID_HANDLE", "invalid resource handle"},
    {kIllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS", "an illegal memory access was encountered"},
    {kMisalignedAddress, "CUDA_ERROR_MISALIGNED_ADDRESS", "misaligned address"},
    {803, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "system has unsupported display driver / cuda driver combination"},
};

std::atomic<bool> initialized;
OpaqueContext contexts[kMostDevices];
thread_local std::vector<ContextHandle> context_stack;

int device_count() { return static_cast<int>(std::min<uint64_t>(setting("FAKE_CUDA_DEVICES", 2), kMostDevices)); }

// In the exclusive-process mode, only the process that locks a device's file gets a context.
bool claim(int device) {
  const char* folder = std::getenv("FAKE_CUDA_LOCKS");
  if (!folder || setting("FAKE_CUDA_COMPUTE_MODE", 0) != kExclusiveProcess) return true;
  int fd = ::open((std::string(folder) + "/gpu" + std::to_string(device)).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (::flock(fd, LOCK_EX | LOCK_NB) == 0) return true;
  ::close(fd);
  return false;
}

template <typename Body>
Result on_device(int device, Body&& body) {
  return entry([&] {
    require(initialized, kNotInitialized);
    require(device >= 0 && device < device_count(), kInvalidDevice);
    body();
  });
}

Result error_text(Result result, const char* ErrorText::* part, const char** text) {
  for (const ErrorText& error : kErrors) {
    if (error.result != result) continue;
    *text = error.*part;
    return kSuccess;
  }
  return kInvalidValue;
}

}  // namespace

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text ? std::strtoull(text, nullptr, 10) : otherwise;
}

void trace(const std::string& line) {
  if (const char* file = std::getenv("FAKE_CUDA_TRACE")) std::ofstream(file, std::ios::app) << line + "\n";
}

int current_device() {
  require(!context_stack.empty(), kInvalidContext);
  Result fault = context_stack.back()->fault;
  require(fault == kSuccess, fault);
  return static_cast<int>(context_stack.back() - contexts);
}

void fail_context(int device, Result fault) { contexts[device].fault = fault; }
bool peer_access_possible() { return setting("FAKE_CUDA_PEER_ACCESS", 1); }
bool peer_access_enabled(int device, int peer) { return contexts[device].peers[peer]; }

Result cuInit(unsigned flags) {
  if (flags) return kInvalidValue;
  if (auto failure = setting("FAKE_CUDA_INIT_ERROR", 0)) return static_cast<Result>(failure);
  if (device_count() == 0) return kNoDevice;
  initialized = true;
  return kSuccess;
}

Result cuDriverGetVersion(int* version) {
  return entry([&] { *version = static_cast<int>(setting("FAKE_CUDA_VERSION", 12040)); });
}

Result cuGetErrorName(Result result, const char** text) { return error_text(result, &ErrorText::name, text); }
Result cuGetErrorString(Result result, const char** text) { return error_text(result, &ErrorText::words, text); }

Result cuDeviceGetCount(int* count) {
  return on_device(0, [&] { *count = device_count(); });
}

Result cuDeviceGet(int* device, int ordinal) {
  return on_device(ordinal, [&] { *device = ordinal; });
}

Result cuDeviceGetName(char* name, int size, int device) {
  return on_device(device, [&] { std::snprintf(name, size, "Stand-in GPU"); });
}

Result cuDeviceGetUuid_v2(Uuid* uuid, int device) {
  return on_device(device, [&] { *uuid = {{0xfa, 0x4e, static_cast<uint8_t>(device)}}; });
}

Result cuDeviceGetPCIBusId(char* id, int size, int device) {
  return on_device(device, [&] { std::snprintf(id, size, "0000:F%d:00.0", device); });
}

Result cuDeviceTotalMem_v2(size_t* bytes, int device) {
  return on_device(device, [&] { *bytes = device_capacity(); });
}

Result cuDeviceGetAttribute(int* value, int attribute, int device) {
  const std::map<int, uint64_t> values{
      {kAttributeCapabilityMajor, 9},
      {kAttributeUsesHostPointers, 1},
      {kAttributeComputeMode, setting("FAKE_CUDA_COMPUTE_MODE", 0)},
      {kAttributeRdma, setting("FAKE_CUDA_RDMA", 1)},
      {kAttributeDmabuf, setting("FAKE_CUDA_DMABUF", 1) != 0},
      {kAttributeRdmaOrdering, setting("FAKE_CUDA_WRITE_ORDERING", kOrderedForOwner)},
      {kAttributeRdmaFlushes, kFlushByHost},
  };
  return on_device(device, [&] { *value = values.contains(attribute) ? static_cast<int>(values.at(attribute)) : 0; });
}

Result cuDeviceCanAccessPeer(int* possible, int device, int peer) {
  return on_device(device, [&] { *possible = device != peer && peer_access_possible(); });
}

Result cuDevicePrimaryCtxRetain(ContextHandle* context, int device) {
  return on_device(device, [&] {
    if (!contexts[device].retained) require(claim(device), kDeviceUnavailable);
    if (!contexts[device].retained.exchange(true)) trace("context " + std::to_string(device));
    *context = &contexts[device];
  });
}

Result cuCtxPushCurrent_v2(ContextHandle context) {
  return entry([&] {
    require(context && context->retained, kInvalidContext);
    // The stack grows this deep only if a caller forgets to pop its contexts.
    require(context_stack.size() < 8, kInvalidContext);
    context_stack.push_back(context);
  });
}

Result cuCtxPopCurrent_v2(ContextHandle* context) {
  return entry([&] {
    require(!context_stack.empty(), kInvalidContext);
    *context = context_stack.back();
    context_stack.pop_back();
  });
}

Result cuCtxEnablePeerAccess(ContextHandle peer, unsigned flags) {
  return entry([&] {
    require(flags == 0, kInvalidValue);
    require(peer_access_possible() && peer != &contexts[current_device()], kPeerAccessUnsupported);
    require(!contexts[current_device()].peers[peer - contexts].exchange(true), kPeerAccessAlreadyEnabled);
  });
}

}  // namespace farbuf::cuda
