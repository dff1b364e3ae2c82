"""Runs the sidecar's real-GPU code against tinygrad's PCI allocator and a mock device. Prints what the mock saw."""

import importlib.util
import json
import os
import socket
import sys
import tempfile
from unittest.mock import MagicMock

ours, theirs = socket.socketpair()
spec = importlib.util.spec_from_file_location("sidecar", sys.argv[1])
sidecar = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sidecar)
sidecar.DESCRIPTORS = theirs.detach()

import tinygrad.device
from tinygrad.runtime.ops_nv import NVAllocator
from tinygrad.runtime.support.system import PCIIfaceBase

device = MagicMock(device="NV")
device.iface = PCIIfaceBase.__new__(PCIIfaceBase)
device.iface.dev, device.iface.vram_bar = device, 1
device.iface.pci_dev, device.iface.dev_impl = MagicMock(), MagicMock()
tables = device.iface.dev_impl.mm
tables.alloc_vaddr.return_value = 0x100000
tables.valloc.return_value.va_addr = 0x900000
device.allocator = NVAllocator(device, copy_bufs=[None])
type(tinygrad.device.Device).__getitem__ = lambda *_: device

gpu = sidecar.Gpu()
gpu._device = device
with tempfile.TemporaryFile() as pages:
    pages.truncate(16384)
    socket.send_fds(ours, [b"\0"], [pages.fileno()])
    gpu.attach(1, 16384, [(0x80000000, 8192), (0x90000000, 12288)])
gpu._buffers[2] = gpu._allocate(4096)
gpu.copy(1, 2, [(100, 7, 33)])

[copy] = [call for call in device.hw_copy_queue_t.mock_calls if call[0].endswith(".copy")]
target, source, length = copy.args
mapped = [address for address, _ in tables.map_range.call_args.args[2]]
print(json.dumps({"mapped": mapped, "copy": [source.va_addr, target.va_addr, length]}), flush=True)
os._exit(0)
