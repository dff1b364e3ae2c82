from __future__ import annotations

import _thread
import copy
import functools
import itertools
import math
import os
import select
import socket
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from . import _launch, _wire
from ._errors import FarbufError, error_from
from ._events import Events, Notification, PeerLost, ShareEnded
from ._lane import Lane, Request, is_hang_up, poll_socket
from ._waiting import Finalizer, Outcome, Watched, despite_interrupts
from ._wire import Message

T = TypeVar("T")

SILENCE_SECONDS = 30.0
"""The connection fails if a request is pending and the node sends nothing for this long, despite a ping."""

_START_SECONDS = 120
_FENCE_SECONDS = 10
# Python waits this much longer than a call's timeout. The node then times out first, and its error names the peer.
# Python's own timeout fires only if the node is frozen or runs an older version.
_GRACE_SECONDS = 1.0
# How long a copy spins before it sleeps. Waking up takes as long as a small copy, but spinning needs spare cores.
_POLL_SECONDS = 250e-6 if (os.cpu_count() or 1) >= 4 else 0.0

_connections: set[Connection] = set()

never_released: list[object] = []
"""Arrays that may still be written to because a fence failed. They are leaked so that their memory is never reused."""


def result_of(answer: Message) -> Any:
    if "error" in answer:
        raise error_from(answer["error"])
    return answer.get("result")


class Connection:
    """Sends requests to the node over two sockets. A background thread reads `_main`; blocking copies read `_quick`."""

    def __init__(self, connected: socket.socket, process: _launch.PrivateNode | None) -> None:
        self.events = Events()
        self.ended: FarbufError | None = None
        self.inherited = False
        """Whether this process is a forked child of the one that connected."""
        self.next_id = itertools.count(1).__next__
        self.process = process
        self.is_embedded = process is not None and process.is_embedded
        self.is_closing = False
        self.shared_arrays: dict[int, object] = {}
        """Maps a share's id to its arrays, to keep them alive until the node reports that it is done with them."""
        self.descriptor_socket = connected
        self.facts: Message = {}
        self._forgotten: deque[int] = deque()
        self._let_go: Outcome[bool] = Outcome()
        self._lanes: list[Lane] = []
        self._quick_user: dict[None, object] = {}  # a lock for `_quick`: setdefault acquires it and stores the holder
        self._reader: int | None = None
        self._threads: list[int] = []
        self._silence = 0.0

    def start(self) -> None:
        """Performs the handshake and starts the reader thread. If this raises, the caller must call `abandon`."""
        _connections.add(self)
        if not self._greet():
            if self.process:
                raise self.process.failure()
            raise FarbufError("PEER_LOST", "the local node did not accept this process")
        if self.process:
            self.process.on_ready()
        self.knows_layers = self.facts.get("revision", 1) >= 2
        self.mapping_transports = [each["name"] for each in self.facts.get("transports", ()) if each.get("maps")]
        self._main, self._quick = self._lanes
        self._quick_poll = select.poll()
        self._quick_poll.register(self._quick.socket, select.POLLIN)
        self._threads += map(_thread.start_new_thread, (self._read,), ((),))  # `+= map` leaves no gap for a signal
        # A ping makes the node close its duplicates of our sockets. While they are open, it cannot detect our exit.
        self.tell({"op": "ping"})

    def abandon(self) -> None:
        """Cleans up after a `start` that failed part-way. Idempotent."""
        if self._threads:
            self.close()
        else:
            self._close_sockets()

    def request(self, message: Message, data: bytes | bytearray = b"") -> Request:
        return Request(self.next_id(), message, data)

    def send(self, request: Request, lane: Lane | None = None) -> Request:
        """Sends the request if it is still unsent. The request is sure to settle, unless this raises FarbufError."""
        self.check()
        lane = lane or self._main
        if self._forgotten:
            self._send_forgotten(lane)
        lane.enqueue(request)
        if request.lane is None:
            self.check()
        if _thread.get_ident() == self._reader:
            lane.push()  # the reader thread must not block, so it sends any remainder between reads
        else:
            lane.flush()
        return request

    def tell(self, message: Message, lane: Lane | None = None, keep: object = None) -> Request | None:
        """Sends a request without waiting for the answer. Does nothing if the connection has ended."""
        request = self.request(message)
        request.keep = keep
        try:
            return self.send(request, lane)
        except FarbufError:
            return None

    def wait(self, watched: Watched, ready: Callable[[], object], timeout: float | None = None) -> bool:
        """Blocks until `ready()` is true, or returns False on timeout. Every wait for the node must use this."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not ready():
            self.check_process()
            if not (left := deadline - time.monotonic()) > 0:
                return False
            if _thread.get_ident() == self._reader:  # a finalizer on the reader thread must do its own reading
                self._read_once(min(left, 0.01))
            else:
                watched.wait_until(ready, left)
        return True

    def answer(self, request: Request) -> Any:
        self.wait(request, request.done)
        return result_of(request.value)

    def call(
        self, message: Message, data: bytes | bytearray = b"", timeout: float | None = None, keep: object = None
    ) -> Any:
        """Sends a request and waits. An interrupt or a timeout cancels it. `keep` stays alive until the answer."""
        request = self.request(with_timeout(message, timeout), data)
        request.keep = keep
        return self._call(request, timeout)

    def make(
        self,
        message: Message,
        build: Callable[[int, Any], T],
        undo: Callable[[Request], object],
        data: bytes | bytearray = b"",
        timeout: float | None = None,
        arrays: object = None,
    ) -> T:
        """Asks the node to create a resource. If the caller is interrupted, `undo` releases the resource."""
        request = self.request(with_timeout(message, timeout), data)
        try:
            if arrays is not None:
                request.then(
                    lambda _: "error" in request.value and not self.ended and self.shared_arrays.pop(request.id, None)
                )
                self.shared_arrays[request.id] = arrays
            if (facts := self._call(request, timeout)) is None:  # an older node answers None while closing
                raise FarbufError("CLOSED", "the node was closed")
            return build(request.id, facts)
        except BaseException:
            if request.lane and not (request.settled and "error" in request.value):
                despite_interrupts(functools.partial(undo, request))
            raise

    def take_back(self, request: Request) -> None:
        """Sends a `free` or `revoke` request, and waits until the memory is fenced. Idempotent."""
        try:
            self.answer(self.send(request))
        except FarbufError:
            if not (self.ended and self.has_let_go()):
                raise

    def forget(self, request: Request) -> None:
        """Tells the node to drop the view that `request` creates. Serves as the `undo` of `make`."""
        request.then(lambda _: self.tell({"op": "ping", "forget": [request.id]}))

    def forget_when_dropped(self, number: int) -> Finalizer:
        """Returns a finalizer that has the node drop the object with this id, at the next request or within seconds."""
        return Finalizer(self._forgotten.append, number)

    def copy(self, message: Message, data: bytes | bytearray) -> Any:
        """Runs a blocking copy. On an interrupt, the copy is cancelled and fenced before the exception propagates."""
        request = self.request(message, data)
        try:
            is_quick = _thread.get_ident() != self._reader and self._quick_user.setdefault(None, request) is request
            self.send(request, self._quick if is_quick else self._main)
            self._finish_copy(request)
        except BaseException as interrupt:
            despite_interrupts(functools.partial(self._stop_copy, request))
            if request.settled and request.value.get("error", {}).get("fenced") is False:
                raise interrupt from error_from(request.value["error"])
            raise
        return result_of(request.value)

    def cancel(self, request: Request) -> None:
        if request.lane and not request.settled:
            self.tell({"op": "cancel", "copy": request.id}, request.lane)

    def check(self) -> None:
        if self.ended:
            raise copy.copy(self.ended)

    def check_process(self) -> None:
        if self.inherited:
            self.check()

    def has_let_go(self) -> bool:
        """Waits for the connection's teardown. True if the node is certain never to touch our memory again."""
        return not self.inherited and self.wait(self._let_go, self._let_go.done) and self._let_go.value

    def close(self) -> None:
        """Closes the connection. It is safe to call this again after an interrupt."""
        self.ended = self.ended or FarbufError("CLOSED", "the node was closed")
        self._main.shut_down()
        self.has_let_go()
        self._close_sockets()

    def _call(self, request: Request, timeout: float | None) -> Any:
        try:
            self.send(request)
            if not self.wait(request, request.done, None if timeout is None else timeout + _GRACE_SECONDS):
                raise FarbufError("TIMEOUT", f"the call did not finish within {timeout:g} s")
        except BaseException:
            despite_interrupts(functools.partial(self.cancel, request))
            raise
        return result_of(request.value)

    def _finish_copy(self, request: Request) -> None:
        if request.lane is self._quick and not self.inherited:
            poll, now = self._quick_poll.poll, time.perf_counter
            until = now() + _POLL_SECONDS
            while now() < until and not poll(0):
                pass
            while not request.settled:
                if not self._quick.read():
                    self._main.shut_down()  # the reader thread then fails every pending request
                    break
        if request.lane and not request.settled:
            self.wait(request, request.done)
        if self._quick_user.get(None) is request:
            del self._quick_user[None]

    def _stop_copy(self, request: Request) -> None:
        if request.lane is self._quick and self._quick_user.get(None) is request:
            self._quick.deliver()
        self.cancel(request)
        self._finish_copy(request)

    def _greet(self) -> bool:
        seconds = _START_SECONDS if self.process else SILENCE_SECONDS
        try:
            while len(self._lanes) < 2:
                if not poll_socket(self.descriptor_socket, select.POLLIN, seconds):
                    return False
                connected = socket.socket(fileno=_wire.receive_descriptor(self.descriptor_socket))
                self._lanes.append(Lane(connected, self._on_event))
                connected.settimeout(None)
        except ConnectionError:
            return False
        self.descriptor_socket.settimeout(None)
        while not self.facts:
            if not self._lanes[0].read():
                return False
        return True

    def _send_forgotten(self, lane: Lane) -> None:
        numbers: list[int] = []
        try:
            while True:
                numbers += (self._forgotten[0],)
                del self._forgotten[0]
        except IndexError:
            lane.enqueue(self.request({"op": "ping", "forget": numbers}))
        except BaseException:
            self._forgotten += numbers
            raise

    def _read(self) -> None:
        self._reader = _thread.get_ident()
        try:
            while not self._let_go.settled:
                self._read_once(SILENCE_SECONDS / 10)
        finally:
            self._end(_lost())
            self._reader = None

    def _read_once(self, seconds: float) -> None:
        lane = self._main
        lane.deliver()
        started = time.monotonic()
        events = poll_socket(lane.socket, select.POLLIN | (select.POLLOUT if lane.unsent else 0), seconds)
        if events & select.POLLOUT:
            lane.push()
        if events & ~select.POLLOUT and not lane.read(socket.MSG_DONTWAIT):
            self._end(_lost())
        elif events or not (lane.pending or self._quick_user):
            self._silence = 0.0
        else:
            # Count at most `seconds` as silence, because this process may have been suspended during the poll.
            is_first, self._silence = not self._silence, self._silence + min(seconds, time.monotonic() - started)
            if is_first:
                self.tell({"op": "ping"})
            elif self._silence > SILENCE_SECONDS:
                if self.process:
                    for silent in self._lanes:
                        silent.shut_down()
                    self.process.stop()
                self._end(FarbufError("TIMEOUT", f"the local node answered nothing for {SILENCE_SECONDS:g} s"))
        if self._forgotten and not events:
            self.tell({"op": "ping"})

    def _on_event(self, message: Message, data: bytes) -> None:
        if message["event"] == "notify":
            self.events.put(Notification(message["peer"], message.get("name"), data))
        elif message["event"] == "peerLost":
            self.events.put(PeerLost(message["peer"], error_from(message["error"])))
        elif message["event"] == "shareEnded":
            self.events.put(ShareEnded(message["url"], message["name"], message["reason"]))
        elif message["event"] == "arraysFreed":
            self.shared_arrays.pop(message["share"], None)
        elif message["event"] == "dropped":
            self.ended = error_from(message["error"])
        elif message["event"] == "ready":
            self.facts = message

    def _end(self, reason: FarbufError) -> None:
        """Tears the connection down and fails every pending request. Runs on the reader thread. Idempotent."""
        if self._let_go.settled:
            return
        if self._quick_user.setdefault(None, self) is self:
            self._quick.read(socket.MSG_DONTWAIT)  # look for a `dropped` event, which says why the node hung up
        self.ended = self.ended or reason
        for lane in self._lanes:
            lane.shut_down()
        # Wait for the node to close `descriptor_socket`. It does so only after fencing all of this process's memory.
        let_go = self.drain_descriptors(min(_FENCE_SECONDS, SILENCE_SECONDS))
        for lane in self._lanes:
            for request in lane.take_pending():
                request.settle({"error": {**vars(self.ended), "fenced": False}})
        self.events.put(self.ended)
        if self.process:
            self.process.finish()
        if let_go:
            self.shared_arrays.clear()
        else:
            never_released.append(self.shared_arrays)
        self._let_go.settle(let_go)

    def drain_descriptors(self, seconds: float) -> bool:
        """Discards incoming descriptors until none comes for `seconds`. True if the node closed the socket."""
        if self.descriptor_socket.fileno() < 0:
            return False
        try:
            while poll_socket(self.descriptor_socket, select.POLLIN, seconds):
                os.close(_wire.receive_descriptor(self.descriptor_socket))
        except OSError as error:
            if not is_hang_up(error):
                raise
            return True
        return False

    def _close_sockets(self) -> None:
        for each in (self.descriptor_socket, *[lane.socket for lane in self._lanes]):
            each.close()
        _connections.discard(self)

    def _disown(self) -> None:
        """Closes the sockets in a forked child. Otherwise the node would not notice when the parent exits."""
        self._close_sockets()
        self.inherited = True
        self.process = self._reader = None
        fix = "Call farbuf.open() in this one"
        self.ended = FarbufError("CLOSED", "the node belongs to the parent process", fix, fenced=False)
        self.events = Events()
        self.events.put(self.ended)


def _lost() -> FarbufError:
    return FarbufError("PEER_LOST", "the local node has ended", "Open a new one")


def with_timeout(message: Message, timeout: float | None) -> Message:
    if timeout is not None:
        message["timeout"] = math.ceil(_wire.milliseconds("timeout", timeout))
    return message


def _disown_all() -> None:
    for connection in _connections.copy():
        connection._disown()


os.register_at_fork(after_in_child=_disown_all)
