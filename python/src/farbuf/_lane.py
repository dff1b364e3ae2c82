"""One stream of frames to the node. It keeps the rules of `_waiting`, so an interrupt never loses or repeats a byte."""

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
    """False for an OSError from a signal handler, such as TimeoutError."""
    return error.errno in _CLOSED


class Request(Outcome[Message]):
    """Its value is the node's answer."""

    lane: Lane | None = None
    """Set once it is certain to be sent."""
    keep: object = None
    """Kept alive until the answer comes."""

    def __init__(self, number: int, message: Message, data: bytes | bytearray) -> None:
        self._wakers = set()
        self.id = message["id"] = number
        self.framed = _wire.frame(message, data)


class Lane:
    """Any thread may send. One thread at a time reads, and a finalizer may enter that reading again."""

    def __init__(self, connected: socket.socket, on_event: Callable[[Message, bytes], None]) -> None:
        self.socket = connected
        self.pending: dict[int, Request] = {}
        self.unsent = bytearray()
        self._on_event = on_event
        self._lock = threading.RLock()  # nothing is called under it, so no signal handler runs while it is held
        self._is_open = True
        self._sent: list[int] | None = None  # the last send's count, until those bytes have left `unsent`
        self._chunks: list[bytes] = []
        self._held = bytearray()
        self._frames_read = 0

    def enqueue(self, request: Request) -> None:
        """Takes a request at most once, and none after `take_pending`."""
        with self._lock:
            if self._is_open and request.lane is None:
                self.unsent += request.framed
                self.pending[request.id] = request
                request.lane, request.framed = self, b""

    def push(self) -> None:
        """Sends as much as the socket takes now."""
        sending = map(self.socket.send, (self.unsent,), _SEND_FLAGS)
        count: list[int] = []
        try:
            with self._lock:
                if self._sent is None:
                    count += sending  # unlike a call, this stores the result before an interrupt can come
                    self._sent = count
        except OSError as error:
            if is_hang_up(error):  # the reading thread reports it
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
            self.poll(select.POLLOUT, 0.1)
            self.push()

    def poll(self, events: int, seconds: float) -> int:
        """The events that came within that time. A closed socket has them all."""
        if (fd := self.socket.fileno()) < 0:
            return events
        poll = select.poll()
        poll.register(fd, events)
        return sum(happened for _, happened in poll.poll(seconds * 1000))

    def read(self, flags: int = 0) -> bool:
        """Receives once and delivers every whole frame. False once the node has hung up."""
        chunks, held = self._chunks, self._held
        try:
            if not chunks:
                chunks += map(self.socket.recv, _READ_BYTES, (flags,))  # stored before an interrupt can come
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
        """Delivers the frames that were received. An answer leaves the buffer only after its request has it."""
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
            if position != self._frames_read:  # a finalizer has read on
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
