from __future__ import annotations

from itertools import accumulate
from typing import Any

from . import _meta
from ._connection import Connection, result_of, with_timeout
from ._errors import FarbufError
from ._operation import Operation
from ._views import Root, View
from ._waiting import despite_interrupts
from ._wire import Message


class Remote(Root):
    """A peer's share."""

    _parts: tuple[View, ...] | None = None

    def __init__(self, connection: Connection, number: int, facts: Message) -> None:
        super().__init__(connection, facts["size"], facts["memory"], local=False)
        self._keep_as(number)
        self._sizes: list[int] = facts["parts"]
        self.name: str = facts["name"]
        self.peer: str = facts["peer"]
        self.access: str = facts["access"]
        self.meta: Any = _meta.received(facts.get("meta"))

    @property
    def parts(self) -> tuple[View, ...]:
        """One view for each element, if the owner shared a list or `Layers`. Any other share has a single part."""
        if self._parts is None:
            ends = zip(accumulate(self._sizes), self._sizes, strict=True)
            self._parts = tuple([self.slice(end - size, size) for end, size in ends])
        return self._parts

    def release(self, *, timeout: float | None = None) -> None:
        """Ends a lease, and returns once its owner has fenced it. A lease that has already ended is left as it is."""
        self._connection.call({"op": "release", "remote": self._id}, timeout=timeout)

    def renew(self, *, timeout: float | None = None) -> None:
        """Restarts a lease's `ttl`. Fails with STALE if the lease has ended."""
        self._connection.call({"op": "renew", "remote": self._id}, timeout=timeout)

    def __repr__(self) -> str:
        return (
            f"<farbuf.{type(self).__name__} {self.name!r} of {self.size} bytes of {self.memory} memory on {self.peer}>"
        )


class Draft(Remote):
    """Memory allocated on a peer. Before `commit()`, dropping this object or ending this process frees the memory."""

    def commit(self, *, timeout: float | None = None) -> None:
        """Makes the draft visible under its name, replacing any earlier draft committed under that name."""
        self._connection.call({"op": "commit", "draft": self._id}, timeout=timeout)

    def discard(self, *, timeout: float | None = None) -> None:
        self._connection.call({"op": "discard", "draft": self._id}, timeout=timeout)


class Lookup(Operation[Remote]):
    """A look-up that is under way. Poll it with `done()`, block on `result()`, or await it."""


def start_lookup(connection: Connection, url: str, timeout: float | None) -> Lookup:
    def settle(_: None) -> None:
        if lookup.done():
            return
        try:
            lookup._outcome.settle(Remote(connection, request.id, result_of(request.value)))
        except FarbufError as error:
            lookup._outcome.settle(error)
        lookup._request = None

    lookup = Lookup(connection)
    request = connection.request(with_timeout({"op": "lookup", "url": url}, timeout))
    request.then(settle)
    try:
        lookup._start()
        lookup._send(request)
    except BaseException:
        despite_interrupts(lookup._stop)
        raise
    return lookup
