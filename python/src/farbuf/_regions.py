from __future__ import annotations

import functools
import sys
from typing import Any

from . import _arrays, _cuda, _dlpack, _exporters, _wire
from ._addresses import Addresses
from ._arrays import Located, Rows
from ._connection import Connection, never_released
from ._descriptors import Descriptors
from ._errors import FarbufError
from ._exporters import Export
from ._lane import Request
from ._region import BufferRegion, Region
from ._views import ArrayView, Attachments, View, rows_of
from ._waiting import despite_interrupts
from ._wire import Message


class Regions:
    """Allocates, tracks and frees this process's regions."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.kinds: dict[str, Message] = {kind["name"]: kind for kind in connection.facts["memories"]}
        self.gpus: dict[str, _cuda.Device] = {}
        """The GPUs where this process may be running kernels, by kind of memory. Copies wait for their streams."""
        self._live: dict[int, Region] = {}
        self._freeing: dict[int, Request] = {}
        self._still_mapped: dict[int, Region] = {}
        self.descriptors = Descriptors(connection)
        self.addresses = Addresses()

    def obtain(self, message: Message, timeout: float | None = None) -> Region:
        """Sends an `alloc` or `map` request, and returns its region."""
        self._collect()
        return self.connection.make(message, self._build, self._undo, timeout=timeout)

    def wrap(self, array: Any) -> View:
        if export := _exporters.export_registered(array):
            return self.adopt(export, array)
        if located := _arrays.locate(array):
            if view := self.addresses.view_of(located, writable=False):
                return view
            if export := _exporters.export_located(located, self.connection.is_embedded):
                return self.adopt(export, array, located.rows)
        if located is None:
            fix = "Pass a NumPy, PyTorch or MLX array, or register an exporter for it"
        else:
            fix = "Give it straight to copy(), make it over a region from alloc(), or use the wheel's embedded node"
        raise FarbufError("NO_PATH", f"the memory of this {type(array).__name__} cannot be mapped by the node", fix)

    def view_of(self, array: Located, writable: bool, in_place: bool = True) -> View | None:
        """Returns a view of the array's own memory, or None if the node cannot reach it without staging."""
        if writable and array.read_only:
            raise FarbufError("DENIED", "the destination array is read-only")
        if view := self.addresses.view_of(array, writable):
            return view
        if not (self.connection.is_embedded and (in_place or array.gpu is not None)):
            return None
        memory, unmappable = "host", True
        if array.gpu is not None:
            memory = self._kind_of(_cuda.devices()[array.gpu].id)
            unmappable = (self.gpus.get(memory) or self.use_gpu(memory)).is_virtual(array.address)
        return rows_of(ArrayView(self.connection, array, memory, unmappable), array.rows)

    def adopt(self, export: Export, array: object = None, rows: Rows | None = None) -> Region:
        attachments = Attachments(self.connection)
        fds: list[int] = []

        def position_of(fd: int) -> int:
            fds.append(fd)
            return len(fds) - 1

        def describe_rows(rows: Rows) -> Message:
            indices = attachments.add(rows.indices.tobytes())
            return {"pages": (rows.size, rows.stride, 0), "type": "u32", "indices": indices}

        message = _wire.given(
            op="adopt",
            type=export.type,
            size=export.size,
            offset=export.offset,
            handle=export.handle and attachments.add(export.handle),
            address=export.address,
            readOnly=export.read_only or None,
            unmappable=export.unmappable or None,
            rows=rows and describe_rows(rows),
            fd=None if export.fd is None else position_of(export.fd),
            segments=[{"fd": position_of(fd), "size": size} for fd, size in export.segments] or None,
            dmabuf=export.dmabuf and {"fd": position_of(export.dmabuf[0]), "offset": export.dmabuf[1]},
        )
        wrapped = (array, export.keep)

        def build(number: int, facts: Message) -> Region:
            region = Region(self, number, facts, wrapped)
            region._is_strided = rows is not None
            return self._live.setdefault(number, region)

        def adopt() -> Region:
            return self.connection.make(message, build, lambda made: self._undo(made, wrapped), attachments.data)

        try:
            if rows and not self.connection.knows_layers:
                raise FarbufError("INVALID", "this node cannot wrap a strided array", "Upgrade farbuf serve")
            message["memory"] = memory = self._kind_of(export.memory)
            if self.kinds[memory].get("handle") == "cuda-ipc":
                self.use_gpu(memory)
            return self.descriptors.send(fds, adopt)
        finally:
            _wire.close_all(fds)

    def use_gpu(self, memory: str) -> _cuda.Device:
        device = _cuda.device_with_id(self.kinds[memory].get("deviceId"))
        self.gpus = {**self.gpus, memory: device}  # a new dict, because other threads may be iterating over the old
        return device

    def free(self, region: Region) -> None:
        despite_interrupts(functools.partial(self._free, region))
        self._collect()

    def close(self) -> None:
        """Frees every region, and raises the first failure."""
        failures = []
        for region in self._live.copy().values():
            try:
                region.free()
            except FarbufError as error:
                failures.append(error)
        if failures:
            raise failures[0]

    def _kind_of(self, name_or_device: str) -> str:
        for name, kind in self.kinds.items():
            if name_or_device in (name, kind.get("deviceId")):
                return name
        reason = f"the node has no memory {name_or_device}, only {', '.join(self.kinds)}"
        raise FarbufError("NO_PATH", reason, 'Check "farbuf plugin list", and CUDA_VISIBLE_DEVICES where the node runs')

    def _build(self, number: int, facts: Message) -> Region:
        inherits = sys.version_info < (3, 12) and self.kinds[facts["memory"]]["cpu"] and facts["size"] > 0
        try:
            region = (BufferRegion if inherits else Region)(self, number, facts)
        except FarbufError as error:
            if error.code != "NO_PATH":
                raise
            region = Region(self, number, facts)
        if isinstance(region, BufferRegion):
            self.addresses.add(region, region._buffer_address)
        return self._live.setdefault(number, region)

    def _undo(self, made: Request, wrapped: object = None) -> None:
        self._live.pop(made.id, None)
        made.then(lambda _: self.connection.tell({"op": "free", "region": made.id, "mapped": False}, keep=wrapped))

    def _free(self, region: Region) -> None:
        """Idempotent. Threads that free the same region concurrently wait for the same request."""
        region._freed = True
        if (number := region._id) not in self._live:
            return
        self.connection.check_process()
        if (request := self._freeing.get(number)) is None:
            if mapped := not region._unmap(_dlpack.collect()):
                self._still_mapped[number] = region
            request = self._freeing.setdefault(number, self._free_request(number, mapped))
        try:
            self.connection.take_back(request)
        except FarbufError:
            never_released.append(region._wrapped)
            self._drop(region)
            raise
        self._drop(region)

    def _drop(self, region: Region) -> None:
        self.addresses.remove(region)
        region._wrapped = None
        self._live.pop(region._id, None)
        self._freeing.pop(region._id, None)

    def _free_request(self, number: int, mapped: bool) -> Request:
        return self.connection.request({"op": "free", "region": number, "mapped": mapped})

    def _collect(self) -> None:
        """Unmaps the freed regions that stayed mapped for a tensor, if no tensor uses them any more."""
        if self.connection.inherited:
            return
        lent = _dlpack.collect()
        for number, region in self._still_mapped.copy().items():
            if number not in self._live and region._unmap(lent):
                self.connection.take_back(self._free_request(number, mapped=False))
                self._still_mapped.pop(number, None)
