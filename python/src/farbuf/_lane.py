"""One socket that carries frames to and from the node. It follows the interrupt rules in `_waiting.py`."""

from __future__ import annotations

import errno
import select
import socket
import threading
from collections.abc import Callable

from . import _wire
from ._waiting import Outcome
from ._wire import Message

_SEND_FLAGS = (socket.MSG_DONTWAIT | getattr(socket, "MSG_NOSIGNAL", 0),)
_READ_BYTES = (1 << 16,)
_CLOSED = (errno.EPIPE, errno.ECONNRESET, errno.ENOTCONN, errno.EBADF)


def is_hang_up(error: OSError) -> bool:
    """Whether the error means that the socket closed. False for a signal handler's OSError, such as TimeoutError."""
    return error.errno in _CLOSED


def poll_socket(connected: socket.socket, events: int, seconds: float) -> int:
    """Waits up to `seconds` for the poll events, and returns those that occurred. A closed socket reports them all."""
    if (fd := connected.fileno()) < 0:
        return events
    poll = select.poll()
    poll.register(fd, events)
    return sum(happened for _, happened in poll.poll(seconds * 1000))


class Request(Outcome[Message]):
    """A request to the node. `value` becomes the node's answer."""

    lane: Lane | None = None
    """Set when the request is queued, after which it is certain to be sent."""
    keep: object = None
    """An object to keep alive until the answer arrives."""

    def __init__(self, number: int, message: Message, data: bytes | bytearray) -> None:
        self._wakers = set()
        self.id = message["id"] = number
        self.framed = _wire.frame(message, data)


class Lane:
    """Any thread may send. Only one thread reads at a time, but a finalizer on that thread may re-enter `read`."""

    def __init__(self, connected: socket.socket, on_event: Callable[[Message, bytes], None]) -> None:
        self.socket = connected
        self.pending: dict[int, Request] = {}
        self.unsent = bytearray()
        self._on_event = on_event
        # Code under this lock has no explicit calls, because CPython may run a signal handler at any such call.
        self._lock = threading.RLock()
        self._is_open = True
        # A one-item list: the number of bytes that `push` has sent but has not yet removed from `unsent`.
        self._sent: list[int] | None = None
        self._chunks: list[bytes] = []
        self._held = bytearray()
        self._frames_read = 0

    def enqueue(self, request: Request) -> None:
        """Queues the request, unless it is already queued or `take_pending` has closed the queue."""
        with self._lock:
            if self._is_open and request.lane is None:
                self.unsent += request.framed
                self.pending[request.id] = request
                request.lane, request.framed = self, b""

    def push(self) -> None:
        """Sends as much as the socket accepts without blocking."""
        sending = map(self.socket.send, (self.unsent,), _SEND_FLAGS)
        count: list[int] = []
        try:
            with self._lock:
                if self._sent is None:
                    # `+=` runs the lazy map, which calls send(). No signal handler can run before the result is stored.
                    count += sending
                    self._sent = count
        except OSError as error:
            if is_hang_up(error):  # the reader thread will report the hang-up
                self.unsent = bytearray()
            elif error.errno != errno.EAGAIN:
                raise
        if sent := self._sent:
            gone = slice(sent[0])
            with self._lock:
                if self._sent is sent:
                    del self.unsent[gone]
                    self._sent = None

    def flush(self) -> None:
        self.push()
        while self.unsent:
            poll_socket(self.socket, select.POLLOUT, 0.1)
            self.push()

    def read(self, flags: int = 0) -> bool:
        """Receives once and delivers every whole frame. False once the node has hung up."""
        chunks, held = self._chunks, self._held
        try:
            if not chunks:
                chunks += map(self.socket.recv, _READ_BYTES, (flags,))  # `+= map` leaves no gap for a signal
        except OSError as error:
            if error.errno != errno.EAGAIN and not is_hang_up(error):
                raise
            return error.errno == errno.EAGAIN
        if chunks:
            if not chunks[0]:
                return False
            held += chunks[0]
            del chunks[0]
        self.deliver()
        return True

    def deliver(self) -> None:
        """Dispatches the complete frames. An answer stays buffered until delivered, so an interrupt cannot lose it."""
        held, header = self._held, _wire.HEADER
        while True:
            position, head = self._frames_read, held[: header.size]
            if len(head) < header.size:
                return
            text_size, data_size = header.unpack(head)
            text_end = header.size + text_size
            whole = slice(text_end + data_size)
            if position == self._frames_read and len(held) < whole.stop:
                return
            framed = held[whole]
            if position != self._frames_read:  # a finalizer re-entered and consumed this frame
                continue
            message = _wire.decode(framed[header.size : text_end].decode())[0]
            if request := self.pending.get(message.get("id", 0)):
                request.settle(message)
                self.pending.pop(request.id, None)
            if position == self._frames_read:
                del held[whole]
                self._frames_read += 1
                if "event" in message:
                    self._on_event(message, bytes(framed[text_end:]))

    def take_pending(self) -> list[Request]:
        with self._lock:
            self._is_open = False
        return list(self.pending.copy().values())

    def shut_down(self) -> None:
        try:
            self.socket.shutdown(socket.SHUT_RDWR)
        except OSError as error:
            if not is_hang_up(error):
                raise
