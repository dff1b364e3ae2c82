from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from . import _cuda
from ._arrays import Located
from ._errors import FarbufError


@dataclass(frozen=True, kw_only=True)
class Export:
    """What the node's memory provider needs to map an array of this process. farbuf closes the descriptors."""

    memory: str
    """One of the node's kinds of memory, by name or by its device's id."""
    type: str
    """The sort of handle, as the provider's `adopt` knows it, such as "fd" or "cuda-ipc"."""
    size: int
    offset: int = 0
    handle: bytes | None = field(default=None, repr=False)
    fd: int | None = None
    segments: Sequence[tuple[int, int]] = ()
    """For memory that is several allocations laid end to end: each one's descriptor and size."""
    dmabuf: tuple[int, int] | None = None
    """A dma-buf for NICs, and where the array begins in it."""
    address: int | None = None
    """With the type "address", for an embedded node."""
    read_only: bool = False
    unmappable: bool = False
    """No other process can map it, so a copy from it takes a transport that does not."""
    keep: object = field(default=None, repr=False)
    """Kept, like the array itself, until the region is freed."""


Exporter = Callable[[Any], Export | None]


_exporters: list[Exporter] = []


def register_exporter(exporter: Exporter) -> Exporter:
    """Teaches `wrap` a sort of array. An exporter returns None for other sorts, and the newest is asked first."""
    _exporters.insert(0, exporter)
    return exporter


def export_registered(array: Any) -> Export | None:
    return next(filter(None, (exporter(array) for exporter in _exporters)), None)


def export_located(located: Located, same_process: bool) -> Export | None:
    """None for host memory that a node in another process cannot reach."""
    address, size, _, gpu, read_only, keep = located
    handles: dict[str, Any] = {"type": "address", "address": address}
    if gpu is None:
        return Export(memory="host", size=size, read_only=read_only, keep=keep, **handles) if same_process else None
    if size == 0:
        raise FarbufError("INVALID", "an empty tensor has no memory to wrap")
    device = _cuda.devices()[gpu]
    own = Export(memory=device.id, size=size, read_only=read_only, keep=keep, **handles)
    # Other processes can map virtual memory only by its descriptors, so even an embedded node wants them.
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
