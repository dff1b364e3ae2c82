"""GPU arrays made with the driver API alone, so that they work on the stand-in libcuda too."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

import numpy as np

from farbuf import _cuda, _dlpack

SEGMENT = 2 << 20


def call(name, *arguments):
    with _cuda.devices()[0]:
        assert getattr(_cuda._driver(), name)(*arguments) == 0, name


def new_stream():
    call("cuStreamCreate", byref(stream := c_void_p()), 1)
    return stream


class GpuArray:
    def __init__(self, address, size):
        self.address, self.size = address, size

    @classmethod
    def allocate(cls, size):
        call("cuMemAlloc_v2", byref(address := c_uint64()), c_size_t(size))
        return cls(address.value, size).cleared()

    @classmethod
    def in_segments(cls, count, exportable=True):
        """Maps separate allocations end to end, like PyTorch's expandable segments."""
        call("cuMemAddressReserve", byref(address := c_uint64()), count * SEGMENT, 0, 0, 0)
        for index in range(count):
            properties = (c_int * 8)(1, int(exportable), 1, 0)  # CUmemAllocationProp: pinned, handle type, on GPU 0
            call("cuMemCreate", byref(physical := c_uint64()), c_size_t(SEGMENT), properties, c_uint64(0))
            call("cuMemMap", address.value + index * SEGMENT, SEGMENT, 0, physical, 0)
            call("cuMemRelease", physical)
        call("cuMemSetAccess", address, count * SEGMENT, (c_int * 3)(1, 0, 3), 1)
        return cls(address.value, count * SEGMENT).cleared()

    def part(self, offset, size):
        return GpuArray(self.address + offset, size)

    def fill(self, value, stream):
        call("cuMemsetD8Async", c_uint64(self.address), ctypes.c_ubyte(value), c_size_t(self.size), stream)

    def cleared(self):
        self.fill(0, stream := new_stream())
        call("cuStreamSynchronize", stream)
        return self

    def read(self):
        host, stream = np.empty(self.size, np.uint8), new_stream()
        call("cuMemcpyDtoHAsync_v2", c_void_p(host.ctypes.data), c_uint64(self.address), c_size_t(self.size), stream)
        call("cuStreamSynchronize", stream)
        return host

    def __dlpack_device__(self):
        return _dlpack.CUDA, 0

    def __dlpack__(self):
        return _dlpack.lend(None, self.address, self.size, self.__dlpack_device__(), False, False)
