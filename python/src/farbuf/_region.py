from __future__ import annotations

import ctypes
import mmap
import sys
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, SupportsIndex

from . import _arrays, _cuda, _dlpack
from ._errors import FarbufError
from ._views import View, checked_range
from ._wire import Message

if TYPE_CHECKING:
    from ._regions import Regions


class Mapping:
    """A region's memory in this process. Host pages go with the last reference; a GPU's need `unmap`."""

    address: int
    device = (_dlpack.CPU, 0)
    host: memoryview | None = None
    pages: Callable[[], object] | None = None
    """A weak reference."""
    unmap: Callable[[], None] | None = None


def _map_host(fd: int, offset: int, size: int, read_only: bool) -> Mapping:
    # PyTorch has no read-only tensors, so a write must not fault: it goes to a private copy of the page.
    access = mmap.ACCESS_COPY if read_only else mmap.ACCESS_WRITE
    skipped = offset % mmap.ALLOCATIONGRANULARITY
    pages = mmap.mmap(fd, max(skipped + size, 1), access=access, offset=offset - skipped)
    mapping = Mapping()
    mapping.address = ctypes.addressof(ctypes.c_char.from_buffer(pages)) + skipped
    mapping.pages = weakref.ref(pages)
    view = memoryview(pages)[skipped : skipped + size]
    mapping.host = view.toreadonly() if read_only else view
    return mapping


def _map_cuda(device: _cuda.Device, how: Message, fds: list[int]) -> Mapping:
    mapping = Mapping()
    if how["type"] == "cuda-ipc":
        base, mapping.unmap = device.map_ipc(bytes.fromhex(how["handle"]))
    else:
        base, mapping.unmap = device.map_segments(fds, how["sizes"])
    mapping.address = base + how["offset"]
    mapping.device = (_dlpack.CUDA, device.ordinal)
    return mapping


class Region(View):
    """One allocation that the node can reach. It lasts until it is freed or the node is closed.

    It speaks DLPack and, in host memory, the buffer protocol: as bytes, and without a copy.
    """

    _known = True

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
        """Where it lies in this process, for libraries that take a pointer. Valid until `free()`."""
        return self._mapped().address

    def bytes(self, offset: SupportsIndex = 0, length: SupportsIndex | None = None) -> memoryview:
        """The memory itself, where the CPU can reach it."""
        offset, length = checked_range(offset, length, self.size)
        host = self._mapped().host if self._regions.kinds[self.memory]["cpu"] else None
        if host is None:
            raise FarbufError("NO_PATH", f"the CPU cannot reach {self.memory} memory", "Use torch.from_dlpack(region)")
        return host[offset : offset + length]

    def free(self) -> None:
        """Revokes its shares and stops its copies. Tensors over it stay usable, and keep its memory until they go."""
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
        # The stream needs nothing: a copy that has finished is already visible to the GPU.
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
                    self._mapping = self._mapping or self._regions.descriptors.export(self._id, self._map)
            return self._mapping
        finally:
            self._mappers.discard(mapper)

    def _map(self, how: Message, fds: list[int]) -> Mapping:
        if how["type"] == "fd":
            return _map_host(fds[0], how["offset"], self.size, self.read_only)
        if how["type"] not in ("cuda-ipc", "cuda-segments"):
            raise FarbufError("NO_PATH", f"Python cannot map {self.memory} memory", "Copy it to a host region")
        if self._wrapped is not None:
            raise FarbufError("INVALID", "the region wraps a tensor of this process", "Use that tensor")
        return _map_cuda(self._regions.use_gpu(self.memory), how, fds)

    def _host_addresses(self) -> list[int]:
        """Where arrays over it may lie."""
        mapping = self._mapping
        return [mapping.address] if mapping and mapping.pages else []

    def _unmap(self, lent: set[int]) -> bool:
        """False while arrays still use the memory. `lent` has the ids of the mappings that DLPack consumers hold."""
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
    """Before Python 3.12 a class can have the buffer protocol only by inheriting it."""

    _buffer_address: int

    def __new__(cls, regions: Regions, number: int, facts: Message) -> Any:
        def map_pages(how: Message, fds: list[int]) -> Any:
            if how["type"] != "fd" or how["offset"] % mmap.ALLOCATIONGRANULARITY:
                return Region(regions, number, facts)
            access = mmap.ACCESS_READ if facts["readOnly"] else mmap.ACCESS_WRITE
            region = mmap.mmap.__new__(cls, fds[0], facts["size"], access=access, offset=how["offset"])
            region._buffer_address = _arrays.address_of(region)
            return region

        return regions.descriptors.export(number, map_pages)

    def _host_addresses(self) -> list[int]:
        return [self._buffer_address, *super()._host_addresses()]

    def __bool__(self) -> bool:
        return True

    def _unmap(self, lent: set[int]) -> bool:
        try:
            self.close()
        except BufferError:
            return False
        return super()._unmap(lent)
