"""The CUDA driver API through ctypes, in each device's primary context, which is also PyTorch's."""

from __future__ import annotations

import ctypes
import functools
import mmap
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from . import _wire
from ._errors import FarbufError
from ._waiting import Finalizer

_NOT_READY = 600
_FILE_DESCRIPTOR = 1
_DMABUF = 1
_LAZY_PEER_ACCESS = 1
_NO_TIMING = 2
_LOCATION_DEVICE = 1
_READ_WRITE = 3


class _IpcHandle(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 64),)


_PARAMETERS: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuDeviceGetCount": (c_void_p,),
    "cuDeviceGet": (c_void_p, c_int),
    "cuDeviceGetUuid_v2": (c_void_p, c_int),
    "cuDevicePrimaryCtxRetain": (c_void_p, c_int),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxPopCurrent_v2": (c_void_p,),
    "cuCtxSynchronize": (),
    "cuMemGetAddressRange_v2": (c_void_p, c_void_p, c_uint64),
    "cuIpcGetMemHandle": (c_void_p, c_uint64),
    "cuIpcOpenMemHandle_v2": (c_void_p, _IpcHandle, c_uint),
    "cuIpcCloseMemHandle": (c_uint64,),
    "cuMemRetainAllocationHandle": (c_void_p, c_void_p),
    "cuMemExportToShareableHandle": (c_void_p, c_uint64, c_int, c_uint64),
    "cuMemImportFromShareableHandle": (c_void_p, c_void_p, c_int),
    "cuMemRelease": (c_uint64,),
    "cuMemAddressReserve": (c_void_p, c_size_t, c_size_t, c_uint64, c_uint64),
    "cuMemAddressFree": (c_uint64, c_size_t),
    "cuMemMap": (c_uint64, c_size_t, c_size_t, c_uint64, c_uint64),
    "cuMemUnmap": (c_uint64, c_size_t),
    "cuMemSetAccess": (c_uint64, c_size_t, c_void_p, c_size_t),
    "cuMemGetHandleForAddressRange": (c_void_p, c_uint64, c_size_t, c_int, c_uint64),
    "cuStreamQuery": (c_void_p,),
    "cuEventCreate": (c_void_p, c_uint),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventQuery": (c_void_p,),
    "cuEventDestroy_v2": (c_void_p,),
}


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise FarbufError("UNAVAILABLE", f"cannot load the NVIDIA driver's library ({error})") from None
    for name, parameters in _PARAMETERS.items():
        if hasattr(library, name):
            getattr(library, name).argtypes = parameters
    return library


def _check(result: int, name: str, fix: str | None = None) -> None:
    if result != 0:
        text = c_char_p()
        _driver().cuGetErrorName(result, byref(text))
        raise FarbufError("DEVICE", f"{name} failed with {text.value.decode() if text.value else result}", fix)


def _call(name: str, *arguments: Any, fix: str | None = None) -> None:
    _check(getattr(_driver(), name)(*arguments), name, fix)


def _get(kind: Any, name: str, *arguments: Any, fix: str | None = None) -> Any:
    """Calls a function whose first parameter is its output."""
    output = kind()
    _call(name, byref(output), *arguments, fix=fix)
    return getattr(output, "value", output)


@functools.cache
def devices() -> list[Device]:
    _call("cuInit", 0)
    return [Device(ordinal) for ordinal in range(_get(c_int, "cuDeviceGetCount"))]


def device_with_id(device_id: str | None) -> Device:
    """Finds a GPU by its UUID, since the node may number GPUs differently."""
    for device in devices():
        if device.id == device_id:
            return device
    raise FarbufError("NO_PATH", f"this process does not see {device_id}", "Check CUDA_VISIBLE_DEVICES")


class Device:
    """One GPU. Within `with device:` its context is current."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._handle = _get(c_int, "cuDeviceGet", ordinal)
        digits = bytes(_get(ctypes.c_ubyte * 16, "cuDeviceGetUuid_v2", self._handle)).hex()
        self.id = f"GPU-{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"

    @functools.cached_property
    def _context(self) -> int:
        return int(_get(c_void_p, "cuDevicePrimaryCtxRetain", self._handle))

    def __enter__(self) -> None:
        _check(_driver().cuCtxPushCurrent_v2(self._context), "cuCtxPushCurrent")

    def __exit__(self, *_: object) -> None:
        _driver().cuCtxPopCurrent_v2(byref(c_void_p()))

    def export_ipc(self, address: int, size: int) -> tuple[bytes, int]:
        """Returns the IPC handle of the allocation that contains the range, and the range's offset in it."""
        fix = "Memory that is managed, imported or from cudaMallocAsync cannot be wrapped: use node.alloc()"
        with self:
            base = self.allocation_of(address, size)
            return bytes(_get(_IpcHandle, "cuIpcGetMemHandle", base, fix=fix)), address - base

    def allocation_of(self, address: int, size: int) -> int:
        """Returns the base address of the allocation that contains the range. Raises if the range overruns it."""
        with self:
            base, whole = _allocation_at(address)
        if address + size > base + whole:
            raise FarbufError("OUT_OF_RANGE", "the array reaches past the end of its allocation")
        return base

    def is_virtual(self, address: int) -> bool:
        """Whether the address comes from CUDA's virtual memory API, which has no IPC handles."""
        physical = c_uint64()
        with self:
            if _driver().cuMemRetainAllocationHandle(byref(physical), address) != 0:
                return False
            _call("cuMemRelease", physical)
        return True

    def export_segments(self, address: int, size: int) -> tuple[list[tuple[int, int]], int] | None:
        """Returns (descriptor, size) for each allocation that the range spans, and the range's offset in the first.

        Returns None unless the range comes from CUDA's virtual memory API.
        """
        fix = "Allocate it with a file descriptor handle type; in PyTorch, set TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC=1"
        with self, ExitStack() as on_failure:
            if not self.is_virtual(address):
                return None
            spans = [_allocation_at(address)]
            while sum(spans[-1]) < address + size:
                spans.append(_allocation_at(sum(spans[-1])))
            _wire.make_room_for_descriptors(len(spans))
            segments = []
            for base, length in spans:
                physical = _get(c_uint64, "cuMemRetainAllocationHandle", base)
                try:
                    fd = _get(c_int, "cuMemExportToShareableHandle", physical, _FILE_DESCRIPTOR, 0, fix=fix)
                finally:
                    _call("cuMemRelease", physical)
                on_failure.callback(_wire.close_all, [fd])
                segments.append((fd, length))
            on_failure.pop_all()
            return segments, address - spans[0][0]

    def export_dmabuf(self, address: int, size: int) -> tuple[int, int] | None:
        """Returns a dma-buf descriptor for NICs and the range's offset in it, or None if that is unsupported."""
        offset = address % mmap.PAGESIZE
        length = offset + size + -(offset + size) % mmap.PAGESIZE
        export = getattr(_driver(), "cuMemGetHandleForAddressRange", None)
        fd = c_int()
        with self:
            return (
                (fd.value, offset) if export and export(byref(fd), address - offset, length, _DMABUF, 0) == 0 else None
            )

    def map_ipc(self, handle: bytes) -> tuple[int, Callable[[], None]]:
        """Maps another process's allocation. Returns its address in this process, and a function that unmaps it."""
        with self, ExitStack() as undo:
            base = _get(c_uint64, "cuIpcOpenMemHandle_v2", _IpcHandle.from_buffer_copy(handle), _LAZY_PEER_ACCESS)
            undo.callback(_driver().cuIpcCloseMemHandle, base)
            return base, functools.partial(self._unmap, undo.pop_all())

    def map_segments(self, fds: Sequence[int], sizes: Sequence[int]) -> tuple[int, Callable[[], None]]:
        with self, ExitStack() as undo:
            at = base = _get(c_uint64, "cuMemAddressReserve", sum(sizes), 0, 0, 0)
            undo.callback(_driver().cuMemAddressFree, base, sum(sizes))
            for fd, size in zip(fds, sizes, strict=True):
                physical = _get(c_uint64, "cuMemImportFromShareableHandle", fd, _FILE_DESCRIPTOR)
                try:
                    _call("cuMemMap", at, size, 0, physical, 0)
                finally:
                    _call("cuMemRelease", physical)
                undo.callback(_driver().cuMemUnmap, at, size)
                at += size
            _call("cuMemSetAccess", base, sum(sizes), (c_int * 3)(_LOCATION_DEVICE, self.ordinal, _READ_WRITE), 1)
            return base, functools.partial(self._unmap, undo.pop_all())

    def mark(self, stream: int) -> Mark | None:
        """Records a CUDA event after the work now queued on the stream. Returns None if the stream is idle."""
        with self:
            result = _driver().cuStreamQuery(stream)
            if result != _NOT_READY:
                _check(result, "cuStreamQuery")
                return None
            mark = Mark(self, _get(c_void_p, "cuEventCreate", _NO_TIMING))
            _call("cuEventRecord", mark.event, stream)
            return mark

    def _unmap(self, undo: ExitStack) -> None:
        with self, undo:
            _driver().cuCtxSynchronize()  # wait for any kernels that are still using the memory


class Mark:
    def __init__(self, device: Device, event: int) -> None:
        self._device = device
        self._finalizer = Finalizer(_driver().cuEventDestroy_v2, event)
        self.event = event

    def reached(self) -> bool:
        with self._device:
            result = _driver().cuEventQuery(self.event)
        if result != _NOT_READY:
            _check(result, "cuEventQuery")
        return bool(result == 0)


def _allocation_at(address: int) -> tuple[int, int]:
    base, size = c_uint64(), c_size_t()
    _call("cuMemGetAddressRange_v2", byref(base), byref(size), address)
    return base.value, size.value
