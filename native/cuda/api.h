// The part of the CUDA driver API that farbuf uses. A test checks these lists against NVIDIA's cuda.h.
#pragma once

#include <cstddef>
#include <cstdint>

namespace farbuf::cuda {

using Result = int;
using Address = uint64_t;
using ContextHandle = struct OpaqueContext*;
using StreamHandle = struct OpaqueStream*;
using EventHandle = struct OpaqueEvent*;
using ModuleHandle = struct OpaqueModule*;
using FunctionHandle = struct OpaqueFunction*;
using ExternalHandle = struct OpaqueExternal*;
using ArrayHandle = struct OpaqueArray*;

struct Uuid {
  uint8_t bytes[16];
  bool operator==(const Uuid&) const = default;
};

struct IpcHandle {
  uint8_t bytes[64];
  bool operator==(const IpcHandle&) const = default;
};

struct Access {
  int location_type;
  int device;
  int flags;
};

struct ArrayShape {
  size_t width, height, depth;
  int format;
  unsigned channels, flags;
};

struct Resource {
  int type;
  ArrayHandle array;
  int reserved[30];
  unsigned flags;
};

struct RowCopy {
  struct End {
    size_t x_in_bytes, y;
    int type;
    const void* host;
    Address address;
    ArrayHandle array;
    size_t pitch;
  } from, to;
  size_t row_bytes, height;
};

struct ExternalSource {
  int type;
  alignas(8) int fd;
  int other_handles[3];
  uint64_t size;
  unsigned flags, reserved[16];
};

struct ExternalRange {
  uint64_t offset, size;
  unsigned flags, reserved[16];
};

// clang-format off
// Each row has farbuf's name for a constant, NVIDIA's name, and the value.
#define FARBUF_CUDA_CONSTANTS(X) \
  X(kSuccess, CUDA_SUCCESS, 0) \
  X(kInvalidValue, CUDA_ERROR_INVALID_VALUE, 1) \
  X(kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY, 2) \
  X(kNoDevice, CUDA_ERROR_NO_DEVICE, 100) \
  X(kNotFound, CUDA_ERROR_NOT_FOUND, 500) \
  X(kPeerAccessAlreadyEnabled, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, 704) \
  X(kHostMemoryAlreadyRegistered, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, 712) \
  X(kAttributeIntegrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, 18) \
  X(kAttributeComputeMode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, 20) \
  X(kAttributeCapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
  X(kAttributeCapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
  X(kAttributeUsesHostPointers, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 91) \
  X(kAttributeRdmaWithVmm, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 110) \
  X(kAttributeRdma, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, 116) \
  X(kAttributeRdmaFlushes, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, 117) \
  X(kAttributeRdmaOrdering, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, 118) \
  X(kAttributeDmabuf, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 124) \
  X(kOrderedForOwner, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER, 100) \
  X(kFlushByHost, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST, 1) \
  X(kFlushCurrentContext, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, 0) \
  X(kFlushToOwner, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER, 100) \
  X(kRangeAsDmabuf, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 1) \
  X(kRegisterPortable, CU_MEMHOSTREGISTER_PORTABLE, 1) \
  X(kRegisterDeviceMap, CU_MEMHOSTREGISTER_DEVICEMAP, 2) \
  X(kStreamNonBlocking, CU_STREAM_NON_BLOCKING, 1) \
  X(kEventBlockingSync, CU_EVENT_BLOCKING_SYNC, 1) \
  X(kEventDisableTiming, CU_EVENT_DISABLE_TIMING, 2) \
  X(kIpcLazyPeerAccess, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1) \
  X(kHandleFileDescriptor, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 1) \
  X(kLocationDevice, CU_MEM_LOCATION_TYPE_DEVICE, 1) \
  X(kAccessReadWrite, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 3) \
  X(kFormatUnsigned8, CU_AD_FORMAT_UNSIGNED_INT8, 1) \
  X(kFormatUnsigned16, CU_AD_FORMAT_UNSIGNED_INT16, 2) \
  X(kFormatUnsigned32, CU_AD_FORMAT_UNSIGNED_INT32, 3) \
  X(kArrayForSurfaces, CUDA_ARRAY3D_SURFACE_LDST, 2) \
  X(kResourceArray, CU_RESOURCE_TYPE_ARRAY, 0) \
  X(kMemoryDevice, CU_MEMORYTYPE_DEVICE, 2) \
  X(kMemoryArray, CU_MEMORYTYPE_ARRAY, 3) \
  X(kExternalOpaqueFd, CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD, 1) \
  X(kExternalDedicated, CUDA_EXTERNAL_MEMORY_DEDICATED, 1) \
  X(kJitErrorLog, CU_JIT_ERROR_LOG_BUFFER, 5) \
  X(kJitErrorLogSize, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6) \
  X(kFunctionMaxSharedBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
  X(kLaunchBuffer, CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, 1) \
  X(kLaunchBufferSize, CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT, 2)

// Each row has farbuf's name for a function, its name in cuda.h, the exported symbol, and its parameters.
#define FARBUF_CUDA_FUNCTIONS(X) \
  X(init, cuInit, cuInit, (unsigned)) \
  X(driver_version, cuDriverGetVersion, cuDriverGetVersion, (int*)) \
  X(error_name, cuGetErrorName, cuGetErrorName, (Result, const char**)) \
  X(error_string, cuGetErrorString, cuGetErrorString, (Result, const char**)) \
  X(device_count, cuDeviceGetCount, cuDeviceGetCount, (int*)) \
  X(device_get, cuDeviceGet, cuDeviceGet, (int*, int)) \
  X(device_name, cuDeviceGetName, cuDeviceGetName, (char*, int, int)) \
  X(device_uuid, cuDeviceGetUuid_v2, cuDeviceGetUuid_v2, (Uuid*, int)) \
  X(device_bus_id, cuDeviceGetPCIBusId, cuDeviceGetPCIBusId, (char*, int, int)) \
  X(device_memory, cuDeviceTotalMem, cuDeviceTotalMem_v2, (size_t*, int)) \
  X(device_attribute, cuDeviceGetAttribute, cuDeviceGetAttribute, (int*, int, int)) \
  X(can_access_peer, cuDeviceCanAccessPeer, cuDeviceCanAccessPeer, (int*, int, int)) \
  X(retain_context, cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, (ContextHandle*, int)) \
  X(push_context, cuCtxPushCurrent, cuCtxPushCurrent_v2, (ContextHandle)) \
  X(pop_context, cuCtxPopCurrent, cuCtxPopCurrent_v2, (ContextHandle*)) \
  X(enable_peer_access, cuCtxEnablePeerAccess, cuCtxEnablePeerAccess, (ContextHandle, unsigned)) \
  X(allocate, cuMemAlloc, cuMemAlloc_v2, (Address*, size_t)) \
  X(free, cuMemFree, cuMemFree_v2, (Address)) \
  X(address_range, cuMemGetAddressRange, cuMemGetAddressRange_v2, (Address*, size_t*, Address)) \
  X(host_allocate, cuMemHostAlloc, cuMemHostAlloc, (void**, size_t, unsigned)) \
  X(host_register, cuMemHostRegister, cuMemHostRegister_v2, (void*, size_t, unsigned)) \
  X(host_unregister, cuMemHostUnregister, cuMemHostUnregister, (void*)) \
  X(copy, cuMemcpyAsync, cuMemcpyAsync, (Address, Address, size_t, StreamHandle)) \
  X(upload, cuMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2, (Address, const void*, size_t, StreamHandle)) \
  X(download, cuMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2, (void*, Address, size_t, StreamHandle)) \
  X(fill, cuMemsetD8Async, cuMemsetD8Async, (Address, unsigned char, size_t, StreamHandle)) \
  X(ipc_export, cuIpcGetMemHandle, cuIpcGetMemHandle, (IpcHandle*, Address)) \
  X(ipc_open, cuIpcOpenMemHandle, cuIpcOpenMemHandle_v2, (Address*, IpcHandle, unsigned)) \
  X(ipc_close, cuIpcCloseMemHandle, cuIpcCloseMemHandle, (Address)) \
  X(import_physical, cuMemImportFromShareableHandle, cuMemImportFromShareableHandle, (uint64_t*, void*, int)) \
  X(release_physical, cuMemRelease, cuMemRelease, (uint64_t)) \
  X(reserve_addresses, cuMemAddressReserve, cuMemAddressReserve, (Address*, size_t, size_t, Address, uint64_t)) \
  X(free_addresses, cuMemAddressFree, cuMemAddressFree, (Address, size_t)) \
  X(map, cuMemMap, cuMemMap, (Address, size_t, size_t, uint64_t, uint64_t)) \
  X(unmap, cuMemUnmap, cuMemUnmap, (Address, size_t)) \
  X(set_access, cuMemSetAccess, cuMemSetAccess, (Address, size_t, const Access*, size_t)) \
  X(export_range, cuMemGetHandleForAddressRange, cuMemGetHandleForAddressRange, \
    (void*, Address, size_t, int, unsigned long long)) \
  X(flush_rdma_writes, cuFlushGPUDirectRDMAWrites, cuFlushGPUDirectRDMAWrites, (int, int)) \
  X(external_import, cuImportExternalMemory, cuImportExternalMemory, (ExternalHandle*, const ExternalSource*)) \
  X(external_map, cuExternalMemoryGetMappedBuffer, cuExternalMemoryGetMappedBuffer, \
    (Address*, ExternalHandle, const ExternalRange*)) \
  X(external_destroy, cuDestroyExternalMemory, cuDestroyExternalMemory, (ExternalHandle)) \
  X(array_create, cuArray3DCreate, cuArray3DCreate_v2, (ArrayHandle*, const ArrayShape*)) \
  X(array_destroy, cuArrayDestroy, cuArrayDestroy, (ArrayHandle)) \
  X(surface_create, cuSurfObjectCreate, cuSurfObjectCreate, (uint64_t*, const Resource*)) \
  X(surface_destroy, cuSurfObjectDestroy, cuSurfObjectDestroy, (uint64_t)) \
  X(copy_rows, cuMemcpy2DAsync, cuMemcpy2DAsync_v2, (const RowCopy*, StreamHandle)) \
  X(stream_create, cuStreamCreate, cuStreamCreate, (StreamHandle*, unsigned)) \
  X(stream_destroy, cuStreamDestroy, cuStreamDestroy_v2, (StreamHandle)) \
  X(stream_synchronize, cuStreamSynchronize, cuStreamSynchronize, (StreamHandle)) \
  X(event_create, cuEventCreate, cuEventCreate, (EventHandle*, unsigned)) \
  X(event_record, cuEventRecord, cuEventRecord, (EventHandle, StreamHandle)) \
  X(event_synchronize, cuEventSynchronize, cuEventSynchronize, (EventHandle)) \
  X(event_destroy, cuEventDestroy, cuEventDestroy_v2, (EventHandle)) \
  X(module_load, cuModuleLoadDataEx, cuModuleLoadDataEx, (ModuleHandle*, const void*, unsigned, int*, void**)) \
  X(module_unload, cuModuleUnload, cuModuleUnload, (ModuleHandle)) \
  X(module_function, cuModuleGetFunction, cuModuleGetFunction, (FunctionHandle*, ModuleHandle, const char*)) \
  X(function_set, cuFuncSetAttribute, cuFuncSetAttribute, (FunctionHandle, int, int)) \
  X(launch, cuLaunchKernel, cuLaunchKernel, \
    (FunctionHandle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, StreamHandle, void**, void**))

// Functions whose pointers are null on drivers older than CUDA 12.4.
#define FARBUF_CUDA_OPTIONAL_FUNCTIONS(X) \
  X(function_parameter, cuFuncGetParamInfo, cuFuncGetParamInfo, (FunctionHandle, size_t, size_t*, size_t*))
// clang-format on

#define FARBUF_CONSTANT(ours, theirs, value) constexpr int ours = value;
FARBUF_CUDA_CONSTANTS(FARBUF_CONSTANT)
#undef FARBUF_CONSTANT

}  // namespace farbuf::cuda
