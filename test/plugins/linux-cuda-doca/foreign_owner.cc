// Acts as a framework that owns GPU memory: prints the IPC handle of 2 MiB of zeros, and exits when stdin ends.
#include <cstdio>

#include "cuda/device.h"

int main() {
  using namespace farbuf::cuda;
  Device& device = *Device::all().at(0);
  Device::Current current(device);
  IpcHandle handle;
  check(api().ipc_export(&handle, device.allocate_zeroed(2 << 20)), "make a CUDA IPC handle");
  std::fwrite(handle.bytes, 1, sizeof handle.bytes, stdout);
  std::fflush(stdout);
  std::getchar();
}
