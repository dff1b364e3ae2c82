from __future__ import annotations

import ctypes
import errno
import functools
import mmap
import os
import sys
import threading
import weakref
from collections.abc import Callable
from ctypes import CFUNCTYPE, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, SupportsIndex

from . import _arrays, _cuda, _dlpack
from ._errors import FarbufError
from ._views import Root, checked_range
from ._wire import Message

if TYPE_CHECKING:
    from ._regions import Regions


@dataclass(eq=False)
class Mapping:
    """A region's memory, mapped into this process. Host pages are garbage-collected; GPU memory needs `unmap`."""

    address: int
    device: tuple[int, int] = (_dlpack.CPU, 0)
    host: memoryview | None = None
    pages: Callable[[], object] | None = None
    """A weak reference to the object that owns the host pages. That object lives while any array uses the pages."""
    unmap: Callable[[], None] | None = None


_MAP_FIXED = 0x10
_Mmap = CFUNCTYPE(c_void_p, c_void_p, c_size_t, c_int, c_int, c_int, c_int64, use_errno=True)
_mmap = _Mmap(("mmap", ctypes.CDLL(None)))


def _overlay(pages: mmap.mmap, fd: int, offset: int, protection: int, flags: int) -> int:
    """Maps a file over the anonymous `pages`. Python's own mmap of a file would keep a descriptor open."""
    address = _arrays.address_of(pages)
    if _mmap(address, len(pages), protection, flags | _MAP_FIXED, fd, offset) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return address


def _map_host(fd: int, offset: int, size: int, read_only: bool) -> Mapping:
    skipped = offset % mmap.ALLOCATIONGRANULARITY
    pages = mmap.mmap(-1, max(skipped + size, 1))
    overlay = functools.partial(_overlay, pages, fd, offset - skipped)
    try:
        # PyTorch has no read-only tensors. Use copy-on-write for read-only memory, so that a write does not crash.
        start = overlay(mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE if read_only else mmap.MAP_SHARED)
    except OSError as error:
        if not read_only or error.errno != errno.EINVAL:
            raise
        # macOS refuses copy-on-write for shared memory. A write to this read-only mapping crashes the process.
        start = overlay(mmap.PROT_READ, mmap.MAP_SHARED)
    view = memoryview(pages)[skipped : skipped + size]
    return Mapping(start + skipped, host=view.toreadonly() if read_only else view, pages=weakref.ref(pages))


def _map_own(address: int, size: int, read_only: bool, keep: object) -> Mapping:
    view = _arrays.bytes_at(address, size, keep)
    pages = weakref.ref(view.obj) if size else None
    return Mapping(address, host=view.toreadonly() if read_only else view, pages=pages)


def _map_cuda(device: _cuda.Device, how: Message, fds: list[int]) -> Mapping:
    if how["type"] == "address":
        base, unmap = how["address"], None
    elif how["type"] == "cuda-ipc":
        base, unmap = device.map_ipc(bytes.fromhex(how["handle"]))
    else:
        base, unmap = device.map_segments(fds, how["sizes"])
    return Mapping(base + how["offset"], device=(_dlpack.CUDA, device.ordinal), unmap=unmap)


class Region(Root):
    """One allocation that the node can reach. It lasts until it is freed or the node is closed.

    It supports DLPack and, in host memory, the buffer protocol. Both expose the region as bytes, without a copy.
    """

    _addresses: tuple[int, ...] = ()
    """The addresses at which the region is mapped in this process."""
    _is_strided = False

    def __init__(self, regions: Regions, number: int, facts: Message, wrapped: object = None) -> None:
        super().__init__(regions.connection, facts["size"], facts["memory"], local=True)
        self.read_only: bool = facts["readOnly"]
        self._id = number
        self._regions = regions
        self._wrapped = wrapped
        self._mapping: Mapping | None = None
        self._freed = False
        self._mappers: set[object] = set()
        self._lock = threading.RLock()

    @property
    def address(self) -> int:
        """The region's address in this process, for libraries that take a pointer. Valid until `free()`."""
        return self._mapped().address

    def bytes(self, offset: SupportsIndex = 0, length: SupportsIndex | None = None) -> memoryview:
        """Returns a memoryview of the region, without a copy. The memory must be accessible to the CPU."""
        offset, length = checked_range(offset, length, self.size)
        host = self._mapped().host if self._regions.kinds[self.memory]["cpu"] else None
        if host is None:
            raise FarbufError("NO_PATH", f"the CPU cannot reach {self.memory} memory", "Use torch.from_dlpack(region)")
        return host[offset : offset + length]

    def free(self) -> None:
        """Revokes the region's shares and stops its copies. The memory stays valid until its last tensor is dropped."""
        self._regions.free(self)

    def __enter__(self) -> Region:
        return self

    def __exit__(self, *_: object) -> None:
        self.free()

    def __repr__(self) -> str:
        return f"<farbuf.Region of {self.size} bytes of {self.memory} memory{', freed' if self._freed else ''}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._mapped().device

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        # `stream` is ignored: the bytes of a finished copy are already visible to every CUDA stream.
        mapping = self._mapped()
        if copy or (dl_device is not None and tuple(dl_device) != mapping.device):
            raise BufferError("a region gives only its own memory, on its own device")
        versioned = max_version is not None and max_version[0] >= 1
        return _dlpack.lend(mapping, mapping.address, self.size, mapping.device, versioned, self.read_only)

    def __buffer__(self, flags: int) -> memoryview:
        return self.bytes()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return sys.modules["numpy"].array(self.bytes(), dtype=dtype, copy=copy)

    def _mapped(self) -> Mapping:
        mapper = object()
        try:
            self._mappers.add(mapper)  # so that a free() on another thread leaves the memory allocated
            if self._freed:
                raise FarbufError("STALE", "the region was freed")
            if self._mapping is None:
                self._connection.check()
                with self._lock:
                    if self._mapping is None:
                        self._mapping = self._regions.descriptors.export(self._id, self._map)
                        if self._wrapped is None:
                            self._regions.addresses.add(self, self._mapping.address)
            return self._mapping
        finally:
            self._mappers.discard(mapper)

    def _map(self, how: Message, fds: list[int]) -> Mapping:
        if self._is_strided:
            raise FarbufError("INVALID", "the region wraps a strided array", "Use that array")
        kind = self._regions.kinds[self.memory]
        if how["type"] == "address" and kind["cpu"]:
            return _map_own(how["address"], self.size, self.read_only, self._wrapped)
        if how["type"] == "fd":
            return _map_host(fds[0], how["offset"], self.size, self.read_only)
        if how["type"] not in ("cuda-ipc", "cuda-segments") and kind.get("handle") != "cuda-ipc":
            raise FarbufError("NO_PATH", f"Python cannot map {self.memory} memory", "Copy it to a host region")
        if self._wrapped is not None:
            raise FarbufError("INVALID", "the region wraps a tensor of this process", "Use that tensor")
        return _map_cuda(self._regions.use_gpu(self.memory), how, fds)

    def _unmap(self, lent: set[int]) -> bool:
        """Unmaps the region, or returns False if arrays use it. `lent` has the ids of mappings that DLPack holds."""
        if self._mappers:
            return False
        if (mapping := self._mapping) is None:
            return True
        if id(mapping) in lent:
            return False
        mapping.host = None
        if mapping.pages and mapping.pages() is not None:
            return False
        if mapping.unmap:
            with self._lock:
                mapping.unmap()
        self._mapping = None
        return True


class BufferRegion(Region, mmap.mmap):  # type: ignore[misc]
    """A region that inherits the buffer protocol from mmap, because Python before 3.12 ignores `__buffer__`."""

    _buffer_address: int

    def __new__(cls, regions: Regions, number: int, facts: Message) -> Any:
        def map_pages(how: Message, fds: list[int]) -> Any:
            if how["type"] != "fd" or how["offset"] % mmap.ALLOCATIONGRANULARITY:
                return Region(regions, number, facts)
            access = mmap.ACCESS_READ if facts["readOnly"] else mmap.ACCESS_WRITE
            protection = mmap.PROT_READ | (0 if facts["readOnly"] else mmap.PROT_WRITE)
            region = mmap.mmap.__new__(cls, -1, facts["size"], access=access)
            region._buffer_address = _overlay(region, fds[0], how["offset"], protection, mmap.MAP_SHARED)
            return region

        return regions.descriptors.export(number, map_pages)

    def __bool__(self) -> bool:
        return True

    def _unmap(self, lent: set[int]) -> bool:
        try:
            self.close()
        except BufferError:
            return False
        return super()._unmap(lent)
