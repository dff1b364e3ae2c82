from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from . import _wire
from ._connection import Connection
from ._errors import FarbufError
from ._lane import is_hang_up
from ._wire import Message

T = TypeVar("T")

_AT_ONCE = 64


class Descriptors:
    """Passes file descriptors to and from the node, for one call at a time."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.RLock()
        self._busy = False

    def send(self, fds: Sequence[int], request: Callable[[], T]) -> T:
        """Sends the descriptors to the node, then calls `request`, which refers to them by position."""

        def exchange() -> T:
            for start in range(0, len(fds), _AT_ONCE):
                batch = fds[start : start + _AT_ONCE]
                for fd in batch:
                    _wire.send_descriptor(self._connection.descriptor_socket, fd)
                self._connection.call({"op": "put", "start": start, "count": len(batch)})
            return request()

        return self._alone(exchange)

    def export(self, region: int, use: Callable[[Message, list[int]], T]) -> T:
        """Fetches a region's mapping details and descriptors, passes both to `use`, and closes the descriptors."""
        connection = self._connection
        fds: list[int] = []

        def exchange() -> Message:
            how: Message = connection.call({"op": "export", "region": region})
            _wire.make_room_for_descriptors(how["descriptors"])
            while (count := min(how["descriptors"] - len(fds), _AT_ONCE)) > 0:
                connection.drain_descriptors(0)  # discard descriptors left over from an interrupted call
                connection.call({"op": "get", "start": len(fds), "count": count})
                for _ in range(count):
                    fds.append(_wire.receive_descriptor(connection.descriptor_socket))
            return how

        try:
            return use(self._alone(exchange), fds)
        except OSError as error:
            if error.errno is None:  # raised by a signal handler, not by the system
                raise
            raise FarbufError("LIMIT", f"cannot map the region ({error.strerror})") from None
        finally:
            _wire.close_all(fds)

    def _alone(self, exchange: Callable[[], T]) -> T:
        self._connection.check()  # raises in a forked child, where the lock may be held forever
        with self._lock:
            if self._busy:
                reason = "a signal handler or a finalizer cannot map or wrap memory while its thread is doing so"
                raise FarbufError("INVALID", reason, "Do it after the handler has returned")
            try:
                self._busy = True
                return exchange()
            except OSError as error:
                if is_hang_up(error):
                    self._connection.call({"op": "ping"})  # raises the error that ended the connection
                raise
            finally:
                self._busy = False
