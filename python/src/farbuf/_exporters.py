from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from . import _cuda
from ._arrays import Located
from ._errors import FarbufError


@dataclass(frozen=True, kw_only=True)
class Export:
    """Describes an array so that the node's memory provider can map it. farbuf closes any file descriptors given."""

    memory: str
    """The kind of memory that holds the array: either the kind's name on the node, or the device's id."""
    type: str
    """The type of handle, as the memory provider's `adopt` names it, such as "fd" or "cuda-ipc"."""
    size: int
    offset: int = 0
    handle: bytes | None = field(default=None, repr=False)
    fd: int | None = None
    segments: Sequence[tuple[int, int]] = ()
    """The descriptor and size of each allocation, if the memory is several allocations mapped end to end."""
    dmabuf: tuple[int, int] | None = None
    """A dma-buf descriptor for NICs, and the array's offset in it."""
    address: int | None = None
    """The array's address, if `type` is "address". Only an embedded node accepts that type."""
    read_only: bool = False
    unmappable: bool = False
    """True if no other process can map the memory. Copies then avoid transports that map, such as shm."""
    keep: object = field(default=None, repr=False)
    """An object to keep alive, along with the array, until the region is freed."""


Exporter = Callable[[Any], Export | None]


_exporters: list[Exporter] = []


def register_exporter(exporter: Exporter) -> Exporter:
    """Lets `wrap` accept a new type of array. Exporters are tried newest first, and return None for other types."""
    _exporters.insert(0, exporter)
    return exporter


def export_registered(array: Any) -> Export | None:
    return next(filter(None, (exporter(array) for exporter in _exporters)), None)


def export_located(located: Located, same_process: bool) -> Export | None:
    """Describes an array for the node to adopt. Returns None for host memory, unless the node is embedded."""
    address, size, _, gpu, read_only, keep = located
    handles: dict[str, Any] = {"type": "address", "address": address}
    if gpu is None:
        return Export(memory="host", size=size, read_only=read_only, keep=keep, **handles) if same_process else None
    if size == 0:
        raise FarbufError("INVALID", "an empty tensor has no memory to wrap")
    device = _cuda.devices()[gpu]
    own = Export(memory=device.id, size=size, read_only=read_only, keep=keep, **handles)
    # Even an embedded node needs descriptors for memory from CUDA's virtual memory API, so that peers can map it.
    try:
        found = device.export_segments(address, size)
    except FarbufError as error:
        if same_process and error.code == "DEVICE":
            return replace(own, unmappable=True)
        raise
    if found:
        handles = {"type": "cuda-segments", "segments": found[0], "offset": found[1]}
    elif same_process:
        device.allocation_of(address, size)
        return own
    else:
        handle, offset = device.export_ipc(address, size)
        handles = {"type": "cuda-ipc", "handle": handle, "offset": offset}
    dmabuf = device.export_dmabuf(address, size)
    return Export(memory=device.id, size=size, dmabuf=dmabuf, read_only=read_only, keep=keep, **handles)
