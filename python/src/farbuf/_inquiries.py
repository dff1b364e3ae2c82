"""The methods of `Node` that return plain data rather than a handle."""

from __future__ import annotations

import builtins
import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from . import _meta, _sides
from ._connection import Connection
from ._copies import notification_bytes
from ._facts import Facts, facts_from
from ._regions import Regions
from ._staging import size_of
from ._streams import Gate, mark_streams
from ._views import Attachments, View, ViewLike
from ._wire import Message, given, milliseconds


class Listing(NamedTuple):
    name: str
    size: int
    memory: str
    access: str
    removable: bool


def _place(path: str | os.PathLike[str]) -> str:
    """Makes a path absolute, because the node may have a different working directory. URLs are left unchanged."""
    text = os.fspath(path)
    return text if not text or text.lower().startswith("far:") else os.path.join(os.getcwd(), text)


class Inquiries:
    """In these methods, `peer` is a name, an address or a URL. docs/api.md lists the fields of each result."""

    _connection: Connection
    _regions: Regions

    def list(self, url: str, *, timeout: float | None = None) -> builtins.list[Listing]:
        """Lists a node's named shares. A name in the URL acts as a prefix filter."""
        found = self._connection.call({"op": "list", "url": url}, timeout=timeout)
        return [Listing(*[entry[field] for field in Listing._fields]) for entry in found]

    def remove(self, url: str, *, timeout: float | None = None) -> None:
        self._connection.call({"op": "remove", "url": url}, timeout=timeout)

    def sync(
        self,
        source: str | os.PathLike[str],
        destination: str | os.PathLike[str],
        *,
        delete: bool | None = None,
        exclude: str | Sequence[str] | None = None,
        base: str | os.PathLike[str] | None = None,
        memory: str | None = None,
        in_place: bool | None = None,
        dry_run: bool | None = None,
        compress: str | bool | None = None,
        transport: str | None = None,
        timeout: float | None = None,
    ) -> Facts:
        """`farbuf cp -r`: replaces a folder as a whole, by sending what differs. Each end is a path or a URL.

        With `far://a,b,c/NAME`, a node that fails does not stop the rest: see the result's `verified` and `nodes`.
        """
        options: dict[str, Any] = {
            "source": _place(source),
            "destination": _place(destination),
            "delete": delete,
            "exclude": None if exclude is None else [exclude] if isinstance(exclude, str) else [*exclude],
            "base": None if base is None else _place(base),
            "memory": memory,
            "inPlace": in_place,
            "dryRun": dry_run,
        }
        return Facts(self._ask("sync", timeout, compress=compress, transport=transport, **options))

    def notify(self, peer: str, data: bytes | str, *, timeout: float | None = None) -> None:
        """Sends a notification to a peer, without copying any memory."""
        self._connection.call({"op": "notify", "peer": peer}, notification_bytes(data), timeout)

    def members(self, *, timeout: float | None = None) -> builtins.list[Facts]:
        """Lists the rc file's targets and the nodes in the directory, without contacting them."""
        return builtins.list(self._ask("members", timeout))

    def describe(self, peer: str, *, timeout: float | None = None) -> Facts:
        """Connects to a peer, and returns its name, kinds of memory and transports."""
        return Facts(self._ask("describe", timeout, peer=peer))

    def status(self, peer: str | None = None, *, timeout: float | None = None) -> Facts:
        """Reports the current state of this node or a peer, as `farbuf status` does."""
        return Facts(self._ask("status", timeout, peer=peer))

    def diagnose(self, peer: str, *, timeout: float | None = None) -> builtins.list[Facts]:
        """Runs the checks of `farbuf doctor` on a peer that runs `farbuf serve`, and returns the findings."""
        return builtins.list(self._ask("diagnose", timeout, peer=peer))

    def usage(self, peer: str | None = None, *, timeout: float | None = None) -> Facts:
        """How much CPU time the node's process or a peer's has used."""
        return Facts(self._ask("usage", timeout, peer=peer))

    def survey(self, peer: str | None = None, *, route: Message | None = None, timeout: float | None = None) -> Facts:
        """Describes this node's or a peer's machine.

        With `route={transport, memory}`, also lists the NIC ports that the transport would use for that kind of memory.
        """
        return Facts(self._ask("survey", timeout, peer=peer, route=route))

    def room(self, peer: str, *, memory: str | None = None, timeout: float | None = None) -> Facts:
        """Reports how many more bytes a node will let its peers allocate, and in which kind of memory."""
        return Facts(self._ask("room", timeout, peer=peer, memory=memory))

    def gpu(self, memory: str) -> Facts:
        """Describes the GPU behind a kind of memory. To launch kernels on it, use a framework such as PyTorch."""
        return Facts(self._ask("gpu", None, memory=memory))

    def drain(self) -> bool:
        """Refuses new work from peers and waits for current work. Returns False on timeout. Call `close()` next."""
        return bool(self._ask("drain", None))

    def service(self, operation: str, *, timeout: float | None = None, **arguments: Any) -> Any:
        """Runs an operation that a plugin's service defines. The arguments and the result are JSON."""
        return self._connection.call({**arguments, "op": operation}, timeout=timeout)

    def equal(self, a: Any, b: Any, *, transport: str | None = None, timeout: float | None = None) -> bool:
        """Compares two views or arrays by checksum, without transferring their contents."""
        return bool(self._ask("equal", timeout, {"from": a, "to": b}, transport=transport))

    def broadcast(
        self,
        source: Any,
        url: str,
        *,
        memory: str | None = None,
        meta: Any = None,
        in_place: bool | None = None,
        compress: str | bool | None = None,
        transport: str | None = None,
        timeout: float | None = None,
    ) -> Facts:
        """Copies `source` to each node of `far://a,b,c/NAME`. Nodes that fail are listed in the result's `failed`."""
        options = {"url": url, "memory": memory, "meta": _meta.checked(meta), "inPlace": in_place}
        return Facts(
            self._ask("broadcast", timeout, {"from": source}, compress=compress, transport=transport, **options)
        )

    def time(
        self,
        source: ViewLike,
        destination: ViewLike,
        *,
        seconds: float,
        depth: int | None = None,
        transport: str | None = None,
        timeout: float | None = None,
    ) -> Facts:
        """Times writes from one peer's share to another's."""
        options = {"milliseconds": milliseconds("seconds", seconds), "depth": depth, "transport": transport}
        return Facts(self._ask("time", timeout, {"from": source, "to": destination}, **options))

    def ceiling(
        self, source: ViewLike, destination: ViewLike, *, remote: View, transport: str, seconds: float
    ) -> float | None:
        """Measures a transport's raw speed between two local views, without farbuf's protocol, in bytes per second."""
        sides = {"from": source, "to": destination, "remote": remote}
        rate: float | None = self._ask(
            "ceiling", None, sides, transport=transport, milliseconds=milliseconds("seconds", seconds)
        )
        return rate

    def _ask(self, op: str, timeout: float | None, sides: Message | None = None, **arguments: Any) -> Any:
        attachments = Attachments(self._connection)
        with ExitStack() as temporary:
            views = {name: self._readable(side, temporary) for name, side in (sides or {}).items()}
            self._wait_for_stream([view for side in views.values() for view in side], None)
            message = given(op=op, **arguments, **{name: attachments.describe(side) for name, side in views.items()})
            return facts_from(self._connection.call(attachments.complete(message), attachments.data, timeout, views))

    def _readable(self, side: Any, temporary: ExitStack) -> builtins.list[View]:
        """Returns `side` as views. Arrays that the node cannot access are first copied into temporary regions."""
        views = []
        for end in _sides.ends_of(self._regions, side, writable=False):
            if not isinstance(end, View):
                region = self._regions.obtain({"op": "alloc", "size": size_of(end), "memory": "host"})
                temporary.enter_context(region).bytes()[:] = end
                end = region
            views.append(end)
        return views

    def _wait_for_stream(self, views: builtins.list[View], stream: Any) -> None:
        gpus = self._regions.gpus
        used = [gpus[memory] for memory in {view.memory for view in views if view._local} if memory in gpus]
        Gate(mark_streams(used, stream), None, self._connection.check).wait()
