from __future__ import annotations

from itertools import accumulate
from typing import Any

from . import _meta
from ._connection import Connection
from ._views import View
from ._wire import Message


class Remote(View):
    """A peer's share."""

    _known = True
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
        """One view for each element of a shared list; just one for any other share."""
        if self._parts is None:
            ends = zip(accumulate(self._sizes), self._sizes, strict=True)
            self._parts = tuple([self.slice(end - size, size) for end, size in ends])
        return self._parts


class Draft(Remote):
    """Memory allocated on a peer. It is freed if it is dropped, or this process ends, before `commit()`."""

    def commit(self, *, timeout: float | None = None) -> None:
        """Makes the name appear, in place of one that a peer created earlier."""
        self._connection.call({"op": "commit", "draft": self._id}, timeout=timeout)

    def discard(self, *, timeout: float | None = None) -> None:
        self._connection.call({"op": "discard", "draft": self._id}, timeout=timeout)
