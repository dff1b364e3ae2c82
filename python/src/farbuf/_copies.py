from __future__ import annotations

import functools
import math
import queue
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict, cast

from . import _arrays, _direct, _sides, _staging
from ._connection import Connection, never_released
from ._errors import FarbufError, error_from
from ._receipts import Receipt, receipt_from, receipt_of
from ._region import Region
from ._regions import Regions
from ._staging import End
from ._streams import Gate, mark_streams, watch_gates
from ._transfer import Transfer
from ._views import Attachments, View, join_program
from ._waiting import Workers, despite_interrupts
from ._wire import Message, milliseconds

Send = Callable[[Message, bytearray], Any]

_LARGEST_NOTIFICATION = 4 << 20


class CopyOptions(TypedDict, total=False):
    notify: bytes | str | None
    timeout: float | None
    stream: Any
    transport: str | None
    zero_copy: bool
    verify: bool
    compress: Literal["auto"] | bool | None


_OPTION_NAMES = frozenset(CopyOptions.__annotations__)


def notification_bytes(data: bytes | str) -> bytes:
    if isinstance(data, (str, bytes)):
        taken = data.encode() if isinstance(data, str) else data
    else:
        taken = b"".join(_arrays.host_runs(_arrays.require(data)))
    if len(taken) > _LARGEST_NOTIFICATION:
        reason = f"a notification holds at most {_LARGEST_NOTIFICATION} bytes"
        raise FarbufError("LIMIT", reason, "Copy larger data to a share")
    return taken


class Order:
    """The arguments of one copy. Built on the caller's thread, because the current CUDA stream is per thread."""

    __slots__ = ("connection", "deadline", "destinations", "marks", "notify", "options", "sources", "staged")

    def __init__(self, regions: Regions, source: Any, destination: Any, options: CopyOptions) -> None:
        self.connection = regions.connection
        self.options = options
        self.staged = 0
        """How many of the copy's two sides (0, 1 or 2) contain host arrays that need staging."""
        self.sources: list[End] = [source]
        self.destinations: list[End] = [destination]
        if not (isinstance(source, View) and isinstance(destination, View)):
            self._take_sides(regions, source, destination)
        self.deadline: float | None = None
        self.notify: bytes | None = None
        if options:
            self._take_options()
        stream, gpus = options.get("stream"), regions.gpus
        self.marks = []
        if gpus or stream is not None:
            used = {end.memory for end in (*self.sources, *self.destinations) if isinstance(end, View) and end._local}
            self.marks = mark_streams([gpus[memory] for memory in used if memory in gpus], stream)

    def request(self, sources: Sequence[End], destinations: Sequence[End], last: bool) -> tuple[Message, Attachments]:
        attachments = Attachments(self.connection)
        message = {
            "op": "copy",
            "from": attachments.describe(cast("list[View]", sources)),
            "to": attachments.describe(cast("list[View]", destinations)),
        }
        if options := self.options:
            if last and self.notify is not None:
                message["notify"] = attachments.add(self.notify)
            if self.deadline is not None:
                message["timeout"] = math.ceil(self.seconds_left() * 1000)
            if options.get("transport") is not None:
                message["transport"] = options["transport"]
            if options.get("zero_copy"):
                message["zeroCopy"] = True
            if options.get("verify"):
                message["verify"] = True
            if options.get("compress") is not None:
                message["compress"] = options["compress"]
        return attachments.complete(message), attachments

    def direct_request(self) -> tuple[bytes, int] | None:
        """Returns a request for `DirectCopies` and the copy's size, or None if the copy must use a JSON request."""
        options, size = self.options, 0
        transport = options.get("transport")
        if options.get("verify") or not (
            transport is None or (isinstance(transport, str) and transport.isascii() and transport)
        ):
            return None
        programs = b""
        for side in cast("tuple[list[View], ...]", (self.sources, self.destinations)):
            size = 0
            for view in side:
                if view._connection is not self.connection:
                    return None
                size += view.size
            programs += side[0]._program() if len(side) == 1 else join_program(side)
        timeout = -1 if self.deadline is None else math.ceil(min(self.seconds_left(), 1e9) * 1000)
        zero_copy, compress = bool(options.get("zero_copy")), options.get("compress")
        compress = self.connection.facts["compress"] if compress is None else compress
        return _direct.request(programs, timeout, self.notify, (transport or "").encode(), zero_copy, compress), size

    def failed(self, error: FarbufError) -> FarbufError:
        """Returns `error`. Leaks the copy's arrays on purpose if the embedded node may still be using them."""
        if (
            error.fenced is False
            and self.connection.is_embedded
            and (error.code == "FENCE_FAILED" or self.connection.ended)
        ):
            never_released.append(self)
        return error

    def seconds_left(self) -> float:
        return math.inf if self.deadline is None else max(self.deadline - time.monotonic(), 0)

    def gate(self, check: Callable[[], None]) -> Gate:
        return Gate(self.marks, None if self.deadline is None else self.seconds_left(), check)

    def _take_sides(self, regions: Regions, source: Any, destination: Any) -> None:
        if isinstance(source, Mapping) and isinstance(destination, Mapping):
            source = _sides.in_order_of(destination, source)
        # A peer cannot map an ordinary array, so stage it if the caller asked for a transport that maps, such as shm.
        in_place = self.options.get("transport") not in self.connection.mapping_transports
        self.sources = _sides.ends_of(regions, source, writable=False, in_place=in_place)
        if isinstance(destination, Mapping):
            self.sources, self.destinations = _sides.fill_once(regions, self.sources, destination)
        else:
            self.destinations = _sides.ends_of(regions, destination, writable=True)
        self.staged = sum(memoryview in map(type, ends) for ends in (self.sources, self.destinations))

    def _take_options(self) -> None:
        options = self.options
        if not _OPTION_NAMES.issuperset(options):
            raise TypeError(f"unexpected keyword argument {min(set(options) - _OPTION_NAMES)!r}")
        if (timeout := options.get("timeout")) is not None:
            self.deadline = time.monotonic() + milliseconds("timeout", timeout) / 1000
        if (notify := options.get("notify")) is not None:
            self.notify = notification_bytes(notify)
        if (compress := options.get("compress")) not in (None, "auto") and type(compress) is not bool:
            raise FarbufError("INVALID", 'compress must be "auto", True or False')
        if self.staged and options.get("zero_copy"):
            raise FarbufError("NO_PATH", "a host array is staged", "Make the array over a region from alloc()")


class Copies:
    """Runs copies: waits for the CUDA stream, stages arrays if necessary, and submits the copy to the node."""

    def __init__(self, connection: Connection, regions: Regions) -> None:
        self._connection = connection
        self._slots = _staging.Slots(regions)
        self._regions = regions
        self._stagers = Workers(_staging.SLOTS, _run_jobs)
        self._gatekeeper = Workers(1, watch_gates)
        address = connection.facts.get("direct")
        self._direct = _direct.DirectCopies(connection, int(address)) if address else None

    def run(self, order: Order) -> Receipt:
        if order.marks:
            order.gate(self._connection.check).wait()
        if order.staged:
            return self._stage(order, self._connection.copy, self._connection.check)
        if self._direct and (request := order.direct_request()) and (outcome := self._direct.copy(*request)):
            if isinstance(outcome, FarbufError):
                raise order.failed(outcome)
            return outcome
        message, attachments = order.request(order.sources, order.destinations, last=True)
        try:
            result = self._connection.copy(message, attachments.data)
        except FarbufError as error:
            raise order.failed(error) from None
        attachments.confirm()
        return receipt_from(result)

    def start(self, order: Order) -> Transfer:
        self._connection.check()
        transfer = Transfer(self._connection)
        begin = self._begin_staged if order.staged else self._begin
        try:
            if order.marks:
                gated = (order.gate(transfer._check), functools.partial(begin, order, transfer))
                self._gatekeeper.add((*gated, transfer._outcome.settle))
            else:
                begin(order, transfer)
            if order.staged or order.marks:
                self._connection.check()  # after close(), no worker thread would run the queued copy
        except BaseException:
            despite_interrupts(transfer._fence if order.staged or order.marks else transfer._abandon)
            raise
        return transfer

    def close(self) -> None:
        self._stagers.close()
        self._gatekeeper.close()

    def _begin(self, order: Order, transfer: Transfer) -> None:
        if transfer._start() and not (self._direct and self._begin_direct(self._direct, order, transfer)):
            self._ask_node(order, transfer)

    def _begin_direct(self, direct: _direct.DirectCopies, order: Order, transfer: Transfer) -> bool:
        def settle() -> None:
            outcome = direct.outcome(record, size)
            try:
                if outcome is None:
                    self._ask_node(order, transfer)
                else:
                    transfer._outcome.settle(order.failed(outcome) if isinstance(outcome, FarbufError) else outcome)
            except FarbufError as error:
                transfer._outcome.settle(error)

        if (request := order.direct_request()) is None:
            return False
        record, (encoded, size) = _direct.Record(), request
        transfer._direct = (direct, record, size)
        if not direct.start(record, encoded, settle):
            return False
        if transfer._stopping:  # a concurrent `_stop` may have run before the copy started
            direct.cancel(record)
        return True

    def _ask_node(self, order: Order, transfer: Transfer) -> None:
        def settle(_: None) -> None:
            if "error" in request.value:
                transfer._outcome.settle(order.failed(error_from(request.value["error"])))
            else:
                attachments.confirm()
                transfer._outcome.settle(receipt_from(request.value["result"]))
            request.keep = transfer._request = None

        message, attachments = order.request(order.sources, order.destinations, last=True)
        request = self._connection.request(message, attachments.data)
        request.keep = order  # keeps the views alive, since garbage-collecting one also frees it on the node
        request.then(settle)
        transfer._send(request)

    def _begin_staged(self, order: Order, transfer: Transfer) -> None:
        def send(message: Message, data: bytearray) -> Any:
            return self._connection.answer(transfer._send(self._connection.request(message, data)))

        def work() -> None:
            try:
                if transfer._start():
                    transfer._outcome.settle(self._stage(order, send, transfer._check))
            except Exception as error:
                transfer._outcome.settle(error)

        self._stagers.add(work)

    def _stage(self, order: Order, send: Send, check_stop: Callable[[], None]) -> Receipt:
        def check() -> None:
            check_stop()
            if order.seconds_left() == 0:
                raise FarbufError("TIMEOUT", "the copy did not finish in time", fenced=True)

        def move(slot: Region) -> Receipt:
            left, saved, codec = total, 0, None
            for source, destination in zip(
                _staging.pieces(order.sources), _staging.pieces(order.destinations), strict=True
            ):
                check()
                left -= _staging.PIECE_BYTES
                sources, outgoing = _staging.stand_in(source, slot, 0)
                destinations, incoming = _staging.stand_in(destination, slot, _staging.PIECE_BYTES)
                if left <= 0 and total > _staging.PIECE_BYTES and order.notify is not None:
                    # The copy is split into several requests, and only the last one notifies its peers. Add an empty
                    # slice of each peer's share to that request, so that every peer is notified.
                    sources[:0], destinations[:0] = _empty_remotes(order.sources), _empty_remotes(order.destinations)
                for array, staged in outgoing:
                    staged[:] = array
                message, attachments = order.request(sources, destinations, last=left <= 0)
                receipt = receipt_from(send(message, attachments.data))
                path, saved, codec = receipt.path, saved + receipt._saved, codec or receipt.path.codec
                attachments.confirm()
                for array, staged in incoming:
                    array[:] = staged
            return receipt_of(total, path.changed(path.host_copies + order.staged, codec), saved)

        total = self._check_whole(order)
        return self._slots.lend(move, check)

    def _check_whole(self, order: Order) -> int:
        """Validates the whole copy before its first piece moves. Returns its size."""
        sides = (order.sources, order.destinations)
        have, room = [sum(map(_staging.size_of, ends)) for ends in sides]
        if have != room:
            reason = f"the source has {have} bytes and the destination {room}"
            raise FarbufError("INVALID", reason, "Use slice() to make them equal", fenced=True)
        if order.notify is not None and not _empty_remotes([*order.sources, *order.destinations]):
            raise FarbufError("INVALID", "both sides are local, so there is no peer to notify", fenced=True)
        _staging.check_overlap(*sides)
        if have > _staging.PIECE_BYTES:
            sources, destinations = [[end for end in ends if isinstance(end, View)] for ends in sides]
            attachments = Attachments(self._connection)
            message = {"op": "check", "from": attachments.describe(sources), "to": attachments.describe(destinations)}
            self._connection.call(attachments.complete(message), attachments.data, keep=order)
        return have


def _empty_remotes(ends: Sequence[End]) -> list[View]:
    return [end.slice(0, 0) for end in ends if isinstance(end, View) and not end._local]


def _run_jobs(jobs: queue.SimpleQueue[Callable[[], None] | None]) -> None:
    while job := jobs.get():
        job()
        del job  # otherwise the caller's arrays would stay alive until the next job
