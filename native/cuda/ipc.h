// Shares device memory between processes on one host.
#pragma once

#include "cuda/device.h"

namespace farbuf::cuda {

// Maps another process's allocation and returns the address `offset` bytes into it. Each call needs one `unmap_ipc`.
Address map_ipc(Device& device, const IpcHandle& handle, uint64_t offset, uint64_t size);
void unmap_ipc(Device& device, Address address);

// Returns the IPC handle of the allocation that contains `address`, and the offset of `address` within it.
std::pair<IpcHandle, uint64_t> ipc_handle_of(Device& device, Address address);

farbuf_handle export_handle(Device& device, Address address);
bool holds(const Device& device, const farbuf_handle& handle);
Address open_handle(Device& device, const farbuf_handle& handle, uint64_t size);
void close_handle(Device& device, const farbuf_handle& handle, Address address);

}  // namespace farbuf::cuda
