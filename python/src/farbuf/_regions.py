from __future__ import annotations

import functools
import sys
from typing import Any

from . import _cuda, _dlpack, _exporters, _wire
from ._connection import Connection
from ._descriptors import Descriptors
from ._errors import FarbufError
from ._lane import Request
from ._region import BufferRegion, Region
from ._waiting import despite_interrupts
from ._wire import Message

_never_released: list[object] = []
"""Tensors that could not be fenced. Their allocator must never hand their memory out again."""


class Regions:
    """Allocates, tracks and frees this process's regions."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.kinds: dict[str, Message] = {kind["name"]: kind for kind in connection.facts["memories"]}
        self.gpus: dict[str, _cuda.Device] = {}
        """The kinds of memory in which this process's own kernels can be at work."""
        self._live: dict[int, Region] = {}
        self._freeing: dict[int, Request] = {}
        self._still_mapped: dict[int, Region] = {}
        self.descriptors = Descriptors(connection)

    def obtain(self, message: Message, timeout: float | None = None) -> Region:
        """By a request that makes one."""
        self._collect()
        return self.connection.make(message, self._build, self._undo, timeout=timeout)

    def live(self) -> list[Region]:
        return list(self._live.copy().values())

    def wrap(self, array: Any) -> Region:
        export = _exporters.export(array)
        fds: list[int] = []

        def position_of(fd: int) -> int:
            fds.append(fd)
            return len(fds) - 1

        message = _wire.given(
            op="adopt",
            type=export.type,
            size=export.size,
            offset=export.offset,
            handle=export.handle and (0, len(export.handle)),
            fd=None if export.fd is None else position_of(export.fd),
            segments=[{"fd": position_of(fd), "size": size} for fd, size in export.segments] or None,
            dmabuf=export.dmabuf and {"fd": position_of(export.dmabuf[0]), "offset": export.dmabuf[1]},
        )
        wrapped = (array, export.keep)

        def build(number: int, facts: Message) -> Region:
            return self._live.setdefault(number, Region(self, number, facts, wrapped))

        def adopt() -> Region:
            return self.connection.make(message, build, lambda made: self._undo(made, wrapped), export.handle or b"")

        try:
            message["memory"] = memory = self._kind_of(export.memory)
            if export.type.startswith("cuda-"):
                self.use_gpu(memory)
            return self.descriptors.send(fds, adopt)
        finally:
            _wire.close_all(fds)

    def use_gpu(self, memory: str) -> _cuda.Device:
        device = _cuda.device_with_id(self.kinds[memory].get("deviceId"))
        self.gpus = {**self.gpus, memory: device}  # a new dict, since other threads walk it
        return device

    def free(self, region: Region) -> None:
        despite_interrupts(functools.partial(self._free, region))
        self._collect()

    def close(self) -> None:
        """Frees every region, and raises the first failure."""
        failures = []
        for region in self.live():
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
        return self._live.setdefault(number, region)

    def _undo(self, made: Request, wrapped: object = None) -> None:
        self._live.pop(made.id, None)
        made.then(lambda _: self.connection.tell({"op": "free", "region": made.id, "mapped": False}, keep=wrapped))

    def _free(self, region: Region) -> None:
        """It can be repeated. Threads that free one region together wait for one fence."""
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
            _never_released.append(region._wrapped)
            self._drop(region)
            raise
        self._drop(region)

    def _drop(self, region: Region) -> None:
        region._wrapped = None
        self._live.pop(region._id, None)
        self._freeing.pop(region._id, None)

    def _free_request(self, number: int, mapped: bool) -> Request:
        return self.connection.request({"op": "free", "region": number, "mapped": mapped})

    def _collect(self) -> None:
        """Releases freed regions whose last tensor has since been dropped."""
        if self.connection.inherited:
            return
        lent = _dlpack.collect()
        for number, region in self._still_mapped.copy().items():
            if number not in self._live and region._unmap(lent):
                self.connection.take_back(self._free_request(number, mapped=False))
                self._still_mapped.pop(number, None)
