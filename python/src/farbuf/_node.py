from __future__ import annotations

import atexit
import functools
import math
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from socket import socket as Socket
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, cast

from . import _launch, _meta, _remote, _sides
from ._connection import Connection
from ._copies import Copies, CopyOptions, Order
from ._errors import FarbufError
from ._events import Event
from ._exporters import Export
from ._facts import Facts, facts_from
from ._handles import Handle
from ._lane import Request
from ._receipts import Receipt
from ._region import Region
from ._regions import Regions
from ._remote import Draft, Lookup, Remote
from ._tensors import Tensor, open_tensors
from ._transfer import Transfer
from ._versions import Versions
from ._views import Attachments, View, concat, count, items_of
from ._waiting import despite_interrupts
from ._wire import Message, given, milliseconds
from ._zones import Zones

if TYPE_CHECKING:
    from typing_extensions import Unpack

StrPath = str | os.PathLike[str]


class Share(Handle, AbstractContextManager["Share"]):
    """Memory that peers can access until it is revoked or freed, its `ttl` expires, or this process exits."""

    def __init__(self, connection: Connection, number: int, facts: Message) -> None:
        self._connection = connection
        self._id = number
        self.name: str = facts["name"]
        self.url: str = facts["url"]
        """The URL that a peer passes to `lookup`."""
        self.size: int = facts["size"]
        self.access: str = facts["access"]

    def revoke(self) -> None:
        """Ends the share. Once this returns, no peer can read or write the memory."""
        despite_interrupts(functools.partial(_revoke, self._connection, self._id))

    def __repr__(self) -> str:
        return f"<farbuf.Share {self.name!r} of {self.size} bytes, {self.access}>"

    def __exit__(self, *_: object) -> None:
        self.revoke()


def _revoke(connection: Connection, share: int) -> None:
    connection.take_back(connection.request({"op": "revoke", "share": share}))


class Node(Versions, Handle, AbstractContextManager["Node"]):
    """A connection to a node, returned by `farbuf.open()`. It is thread-safe."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._regions = Regions(connection)
        self._copies = Copies(connection, self._regions)
        self._zones, self._published = Zones(self._regions), {}
        self.name: str = connection.facts["name"]
        self.url: str = connection.facts["url"]
        self.address: str | None = connection.facts.get("address")
        self.memories: tuple[str, ...] = tuple(self._regions.kinds)
        self.private: bool = connection.process is not None
        """Whether the node was started for this process, and ends with it."""
        self.embedded: bool = connection.is_embedded
        """Whether the node is a thread of this process."""
        self.transports: tuple[Facts, ...] = tuple(facts_from(connection.facts.get("transports", [])))
        self.plugins: tuple[Facts, ...] = tuple(facts_from(connection.facts.get("plugins", [])))
        self.metrics_address: str | None = connection.facts.get("metricsAddress")
        atexit.register(self.close)

    def alloc(self, size: SupportsIndex | str, *, memory: str | None = None) -> Region:
        """Allocates a zeroed region. `size` is a number of bytes or text such as "1GiB"."""
        return self._regions.obtain(given(op="alloc", size=_size(size), memory=memory))

    def wrap(self, tensor: Any) -> Region:
        """A region that aliases an array's own memory, and keeps the array alive until the region is freed.

        A host array needs an embedded node. For an array inside a region, this returns that region or a slice of it.
        """
        return cast(Region, self._regions.wrap(tensor))

    def adopt(self, foreign: Export) -> Region:
        """A region over memory that another process or API allocated."""
        return self._regions.adopt(foreign)

    def map(self, url: str, *, timeout: float | None = None) -> Region:
        """Maps a share of a node on this machine as a region. The region stays valid after the share has ended."""
        return self._regions.obtain({"op": "map", "url": url}, timeout)

    def share(
        self,
        view: Any,
        *,
        name: str | None = None,
        access: Literal["read", "write"] = "read",
        ttl: float | None = None,
        meta: Any = None,
        stream: Any = None,
        events: bool = False,
    ) -> Share:
        """Shares a view or an array, or a list or dict of them, after the CUDA stream's earlier work has finished.

        ttl: makes the share a lease, which ends after this many seconds or when its reader releases it.
        events: if true, `next_event` returns a ShareEnded when the lease is released or expires.
        """
        lifetime = None if ttl is None else milliseconds("ttl", ttl, positive=True)
        meta = _meta.checked(meta)
        if events and not self._connection.knows_layers:
            raise FarbufError("PROTOCOL", "this node does not report the end of a lease", "Upgrade farbuf serve")
        items = items_of(view)
        parts = [concat(self._shareable(part, access == "write")) for part in ([view] if items is None else items)]
        self._wait_for_stream([concat(parts)], stream)
        attachments = Attachments(self._connection)
        specs = [attachments.describe([part]) for part in parts]
        message = given(
            op="share",
            view=specs[0] if items is None else specs,
            name=name,
            access=access,
            ttl=lifetime,
            meta=meta,
            events=events or None,
        )

        def build(number: int, facts: Message) -> Share:
            attachments.confirm()
            return Share(self._connection, number, facts)

        arrays = parts if attachments.arrays else None
        return self._connection.make(
            attachments.complete(message), build, self._unshare, attachments.data, arrays=arrays
        )

    def lookup(self, url: str, *, timeout: float | None = None) -> Remote:
        build = functools.partial(Remote, self._connection)
        return self._connection.make({"op": "lookup", "url": url}, build, self._connection.forget, timeout=timeout)

    def start_lookup(self, url: str, *, timeout: float | None = None) -> Lookup:
        """Like `lookup`, but returns at once."""
        return _remote.start_lookup(self._connection, url, timeout)

    def tensors(self, url: str, *, timeout: float | None = None) -> dict[str, Tensor]:
        """Lists the tensors of a peer's safetensors file, shard index or folder, in the order they are stored."""
        return open_tensors(self._connection, url, timeout)

    def copy(self, source: Any, destination: Any, **options: Unpack[CopyOptions]) -> Receipt:
        """Returns when every byte is in the destination. Each side is a view or an array, or a list or dict of them.

        notify: bytes for the process that made the remote share, delivered after the data.
        timeout: seconds for the whole copy; by default it fails after 30 seconds without progress.
        stream: the CUDA stream to wait for before copying; by default the current stream. False skips the wait.
        transport: use this transport, or fail.
        zero_copy: refuse a path with host copies.
        verify: compare checksums of both sides afterwards.
        compress: "auto", True or False; by default the node's setting.
        """
        return self._copies.run(Order(self._regions, source, destination, options))

    def start_copy(self, source: Any, destination: Any, **options: Unpack[CopyOptions]) -> Transfer:
        """Like `copy`, but returns at once. Do not touch the source or destination until the transfer is done."""
        return self._copies.start(Order(self._regions, source, destination, options))

    def create(
        self,
        url: str,
        size: SupportsIndex | str,
        *,
        memory: str | None = None,
        meta: Any = None,
        in_place: bool | None = None,
        timeout: float | None = None,
    ) -> Draft:
        """Allocates a draft on a peer. Its name becomes visible at `commit()`."""
        message = given(
            op="create", url=url, size=_size(size), memory=memory, meta=_meta.checked(meta), inPlace=in_place
        )
        build = functools.partial(Draft, self._connection)
        return self._connection.make(message, build, self._connection.forget, timeout=timeout)

    def next_event(self, timeout: float | None = None) -> Event | None:
        """Removes and returns the oldest event, or None after `timeout` seconds. A timeout of 0 does not block."""
        events = self._connection.events
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while self._connection.wait(events, events.is_ready, deadline - time.monotonic()):
            if event := events.take():  # another thread may have taken the event
                return event
        return None

    async def next_event_async(self) -> Event:
        events = self._connection.events
        while (event := events.take()) is None:
            await events.until(events.is_ready)
        return event

    def close(self) -> None:
        """Stops this process's copies, revokes its shares and frees its regions. A private node ends."""
        despite_interrupts(self._close)

    def _close(self) -> None:
        """Idempotent, and safe to run on several threads at once."""
        failure = None
        self._connection.is_closing = True
        if not self._connection.inherited:
            try:
                self._regions.close()
            except FarbufError as error:
                failure = error
            with suppress(FarbufError):  # if a fence failed, `failure` already holds that error
                self._connection.call({"op": "close"})
            self._connection.close()
            self._copies.close()
        atexit.unregister(self.close)
        if failure:
            raise failure

    def _shareable(self, part: Any, writable: bool) -> Sequence[View]:
        ends = _sides.ends_of(self._regions, part, writable)
        if memoryview in map(type, ends):
            fix = "Install farbuf's wheel for an embedded node, or make the array over a region from alloc()"
            raise FarbufError("INVALID", "a node in another process cannot share an ordinary array", fix)
        return cast("list[View]", ends)

    def _unshare(self, made: Request) -> None:
        """Undoes an interrupted `share`, so that the memory is not exposed and the name is free."""
        self._connection.wait(made, made.done)
        _revoke(self._connection, made.id)

    def __repr__(self) -> str:
        sort = "embedded" if self.embedded else "private" if self.private else "shared"
        return f"<farbuf.Node {self.name!r}, {'closed' if self._connection.ended else sort}>"

    def __exit__(self, *_: object) -> None:
        self.close()


def _size(size: SupportsIndex | str) -> int | str:
    return size if isinstance(size, str) else count("size", size)


def _timeout_setting(name: str, seconds: float) -> int:
    rounded = round(milliseconds(name, seconds))
    if not 1 <= rounded < 2**31:
        raise FarbufError("CONFIG", f"timeouts.{name} must be from 0.001 seconds to 24 days, not {seconds!r} seconds")
    return rounded


def _etcd_settings(etcd: Mapping[str, Any]) -> Message:
    settings = {name.replace("_file", "File"): value for name, value in etcd.items()}
    if isinstance(lease := settings.get("lease"), (int, float)):
        settings["lease"] = round(milliseconds("etcd.lease", lease))
    return settings


def _node_on(connected: Socket, process: _launch.PrivateNode | None) -> Node:
    connection = Connection(connected, process)
    try:
        connection.start()
        return Node(connection)
    except BaseException:
        despite_interrupts(connection.abandon)
        raise


def open(
    *,
    socket: StrPath | None = None,
    private: bool = False,
    embedded: bool | None = None,
    executable: StrPath | None = None,
    config: StrPath | Literal[False] | None = None,
    target: str | None = None,
    serve: bool | None = None,
    listen: str | Literal[False] | None = None,
    key: str | None = None,
    key_file: StrPath | None = None,
    memory: str | None = None,
    store: StrPath | None = None,
    plugins: Sequence[Any] | None = None,
    limits: Mapping[str, int | str] | None = None,
    streams: int | None = None,
    encrypt: bool | None = None,
    compress: Literal["auto"] | bool | None = None,
    timeouts: Mapping[str, float] | None = None,
    log: str | None = None,
    log_format: Literal["text", "json"] | None = None,
    name: str | None = None,
    directory: str | Literal[False] | None = None,
    etcd: Mapping[str, Any] | None = None,
    advertise: str | Sequence[str] | None = None,
    poll: bool | None = None,
    metrics: bool | int | str | None = None,
) -> Node:
    """Uses this user's `farbuf serve` if one runs, and otherwise starts a private node.

    With `socket`, it connects to that node or fails. `private=True`, or any argument from `config` onwards, starts a
    private node. The settings are those of the rc file, with timeouts in seconds.

    A private node runs as a thread of this process if the package supports that, and otherwise as a child process.
    Setting `executable` or FARBUF_EXECUTABLE makes a child process the default. `embedded=True` requires a thread, and
    `embedded=False` requires a child process.
    """
    settings = given(
        config=config,
        target=target,
        serve=serve,
        listen=listen,
        key=key,
        keyFile=key_file,
        memory=memory,
        store=store,
        plugins=plugins,
        limits=limits,
        streams=streams,
        encrypt=encrypt,
        compress=compress,
        timeouts=timeouts and {name: _timeout_setting(name, seconds) for name, seconds in timeouts.items()},
        log=log,
        logFormat=log_format,
        name=name,
        directory=directory,
        etcd=etcd and _etcd_settings(etcd),
        advertise=advertise,
        poll=poll,
        metrics=metrics,
    )
    if embedded and (socket is not None or executable is not None):
        raise FarbufError("CONFIG", "an embedded node has no socket and no executable", "Pass only one of them")
    if socket is not None:
        if private or settings:
            raise FarbufError("CONFIG", "a running node keeps its own settings", "Pass either socket or settings")
        return _node_on(_launch.attach(os.fspath(socket)), None)
    if not (private or embedded or settings):
        try:
            connected = _launch.attach(_launch.default_socket())
        except FarbufError:
            pass
        else:
            return _node_on(connected, None)
    return _node_on(*_launch.start(None if executable is None else os.fspath(executable), embedded, settings))
