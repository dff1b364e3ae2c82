"""Calls an embedded node's engine directly, without JSON or JavaScript, to start copies that already have a route.

The structures mirror native/engine/direct_copies.h. Every call into the engine releases the GIL.
"""

from __future__ import annotations

import _thread
import ctypes
import functools
import json
import re
import struct
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char, c_char_p, c_int, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from typing import NamedTuple

from ._connection import Connection
from ._errors import FarbufError
from ._receipts import Path, Receipt, path_from, receipt_of
from ._waiting import despite_interrupts

NOT_STARTED, RUNNING, SETTLED = range(3)

# Waits in the engine are this short because Python cannot run signal handlers during them.
WAIT_MILLISECONDS = 20

_ANNOUNCE = -1
_REMEMBERED_ROUTES = 4096
_HEADER = struct.Struct("<qqIHH")


class Record(ctypes.Structure):
    """The state and result of one copy. It must stay alive until `state` is SETTLED, as the engine writes to it."""

    _fields_ = (
        ("state", c_uint32),
        ("route", c_uint32),
        ("ticket", c_uint64),
        ("link", c_uint64),
        ("saved", c_uint64),
        ("host_copies", c_int32),
        ("fenced", c_uint32),
        ("code", c_char * 16),
        ("reason", c_char * 456),
    )


class _Table(ctypes.Structure):
    _fields_ = (
        ("self", c_void_p),
        ("start", CFUNCTYPE(c_uint32, c_void_p, POINTER(Record), c_char_p, c_size_t, c_int)),
        ("wait", CFUNCTYPE(c_uint32, c_void_p, POINTER(Record), c_int)),
        ("cancel", CFUNCTYPE(None, c_void_p, POINTER(Record))),
        ("next_settled", CFUNCTYPE(c_void_p, c_void_p)),
        ("describe_route", CFUNCTYPE(c_size_t, c_void_p, c_uint32, c_char_p, c_size_t)),
    )


class _Route(NamedTuple):
    path: Path
    bounces: int
    peer: str
    codec: str


def request(
    views: bytes, timeout_ms: int, notify: bytes | None, transport: bytes, zero_copy: bool, compress: object
) -> bytes:
    compression = 2 if compress is True else 1 if compress and not zero_copy else 0
    header = _HEADER.pack(timeout_ms, -1 if notify is None else len(notify), len(transport), zero_copy, compression)
    return b"".join((header, transport, notify or b"", views))


class DirectCopies:
    def __init__(self, connection: Connection, address: int) -> None:
        self._connection = connection
        self._table = _Table.from_address(address)
        self._self, self._start, self._wait = self._table.self, self._table.start, self._table.wait
        self._routes: dict[int, _Route] = {}
        self._running: dict[int, tuple[Record, Callable[[], None]]] = {}
        self._has_thread = False

    def copy(self, encoded: bytes, size: int) -> Receipt | FarbufError | None:
        """Runs a blocking copy, and fences it if interrupted. Returns None if it must go through the node's socket."""
        self._connection.check()
        record = Record()
        try:
            state = self._start(self._self, record, encoded, len(encoded), WAIT_MILLISECONDS)
            while state == RUNNING:
                state = self.wait(record, WAIT_MILLISECONDS)
        except BaseException as interrupt:
            despite_interrupts(functools.partial(self.fence, record))
            if record.code and not record.fenced:
                raise interrupt from self._failure(record)
            raise
        return self.outcome(record, size) if state == SETTLED else None

    def start(self, record: Record, encoded: bytes, on_settled: Callable[[], None]) -> bool:
        """Starts a copy, or returns False if it must use the node's socket. `on_settled` runs on another thread."""
        self._connection.check()
        if not self._has_thread:
            _thread.start_new_thread(self._announce, ())
            self._has_thread = True
        key = ctypes.addressof(record)
        try:
            self._running[key] = (record, on_settled)
            return bool(self._start(self._self, record, encoded, len(encoded), _ANNOUNCE) != NOT_STARTED)
        finally:
            if record.state == NOT_STARTED and key in self._running:
                del self._running[key]

    def wait(self, record: Record, milliseconds: int) -> int:
        self._connection.check_process()
        return int(self._wait(self._self, record, milliseconds))

    def cancel(self, record: Record) -> None:
        if record.state == RUNNING and not self._connection.inherited:
            self._table.cancel(self._self, record)

    def fence(self, record: Record) -> None:
        self.cancel(record)
        while record.state == RUNNING and not self._connection.inherited:
            self.wait(record, WAIT_MILLISECONDS)

    def outcome(self, record: Record, size: int) -> Receipt | FarbufError | None:
        """Returns a finished copy's result, or None if the transport was unusable: retry through the node's socket."""
        if record.code:
            return None if record.code == b"NO_PATH" and record.fenced else self._failure(record)
        path, bounces, _, codec = self._route(record.route)
        if record.saved or record.host_copies >= 0:
            host_copies = record.host_copies + bounces if record.host_copies >= 0 else path.host_copies
            path = path.changed(host_copies, codec if record.saved else None)
        return receipt_of(size, path, record.saved)

    def _failure(self, record: Record) -> FarbufError:
        code, reason, fix = record.code.decode(), record.reason.decode(errors="replace"), None
        if code == "FENCE_FAILED":
            fix = "Do not reuse that memory"
        elif code == "DEVICE" and (coded := re.fullmatch(r"(?s)(.*) \[(IO|STALE)\](?: (.*))?", reason)):
            reason, code, fix = coded.groups()  # core/native/provider-failures.ts packs these into the message
        elif code == "ABORTED" and self._connection.is_closing:
            code, reason = "CLOSED", "the node was closed"
        return FarbufError(code, reason, fix, self._route(record.route).peer, bool(record.fenced))

    def _route(self, number: int) -> _Route:
        if route := self._routes.get(number):
            return route
        text = ctypes.create_string_buffer(self._table.describe_route(self._self, number, None, 0))
        self._table.describe_route(self._self, number, text, len(text))
        facts = json.loads(text.raw)
        if len(self._routes) > _REMEMBERED_ROUTES:
            self._routes = {}
        return self._routes.setdefault(
            number, _Route(path_from(facts["path"]), facts["bounces"], facts["peer"], facts["codec"])
        )

    def _announce(self) -> None:
        while key := self._table.next_settled(self._self):
            self._running.pop(key)[1]()
