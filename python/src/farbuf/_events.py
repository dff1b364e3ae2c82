from __future__ import annotations

import copy
from collections import deque
from typing import Literal, NamedTuple

from ._errors import FarbufError
from ._waiting import Watched


class Notification(NamedTuple):
    peer: str
    name: str | None
    """The name of the share that was copied to or from; None for `node.notify()`."""
    data: bytes


class PeerLost(NamedTuple):
    peer: str
    error: FarbufError


class ShareEnded(NamedTuple):
    """A lease has ended and is fenced, so its memory can be reused."""

    url: str
    name: str
    reason: Literal["released", "expired"]


Event = Notification | PeerLost | ShareEnded


class Events(Watched):
    """An event queue for threads and coroutines. After a failure it yields the remaining events, then raises."""

    def __init__(self) -> None:
        super().__init__()
        self._queue: deque[Event] = deque()
        self._end: FarbufError | None = None

    def put(self, event: Event | FarbufError) -> None:
        if isinstance(event, FarbufError):
            self._end = event
        else:
            self._queue.append(event)
        self.wake_all()

    def is_ready(self) -> bool:
        return bool(self._queue or self._end)

    def take(self) -> Event | None:
        if self._queue:
            event = self._queue[0]  # not popleft(): an interrupt just after that call would lose the event
            del self._queue[0]
            return event
        if self._end:
            raise copy.copy(self._end)
        return None
