from __future__ import annotations

from collections.abc import Coroutine, Generator
from contextlib import suppress
from typing import Any, TypeVar

from ._connection import Connection
from ._errors import FarbufError
from ._handles import Handle
from ._lane import Request
from ._waiting import Outcome, despite_interrupts

T = TypeVar("T")


class Operation(Coroutine[Any, Any, T], Handle):
    """A call that is under way. Poll it with `done()`, block on `result()`, or await it."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._outcome: Outcome[T | Exception] = Outcome()
        self._stopping = False
        self._request: Request | None = None
        self._first: dict[None, str] = {}  # whether "start" or "stop" came first
        self._waits: dict[object, Coroutine[Any, Any, T]] = {}

    def done(self) -> bool:
        """Whether it has succeeded or failed."""
        return self._outcome.settled

    def wait(self, timeout: float | None = None) -> bool:
        """Whether it has settled within that many seconds. If not, it goes on."""
        return self._connection.wait(self._outcome, self.done, timeout)

    def result(self) -> T:
        """Blocks until it has succeeded, or raises why not."""
        self.wait()
        if isinstance(value := self._outcome.value, Exception):
            raise value
        return value

    def cancel(self) -> bool:
        """Returns once no further byte can land, or raises. False if the copy had already succeeded."""
        despite_interrupts(self._fence)
        return self._check_fence()

    def __repr__(self) -> str:
        state = "running" if not self.done() else "failed" if isinstance(self._outcome.value, Exception) else "done"
        return f"<farbuf.{type(self).__name__}, {state}>"

    def __await__(self) -> Generator[Any, None, T]:
        return self._await(None).__await__()

    # Any other awaitable is wrapped in a coroutine by asyncio, and never hears of a task that is cancelled before its
    # first step. A coroutine does, by `throw`.

    def send(self, value: Any, /) -> Any:
        """For asyncio."""
        return self._step(None)

    def throw(self, kind: Any, value: Any = None, traceback: Any = None, /) -> Any:
        """For asyncio."""
        return self._step(value or (kind() if isinstance(kind, type) else kind))

    def close(self) -> None:
        """For asyncio. It cancels the copy."""
        self.cancel()

    def _step(self, thrown: BaseException | None) -> Any:
        import asyncio  # slow to import, and already there if this runs

        task = asyncio.current_task()  # several may wait for one transfer
        if (waiting := self._waits.pop(task, None)) is None:
            waiting, thrown = self._await(thrown), None
        future = waiting.send(None) if thrown is None else waiting.throw(thrown)
        self._waits[task] = waiting
        return future

    async def _await(self, thrown: BaseException | None) -> T:
        """A task that ends here stops the copy, and ends only once it is fenced."""
        import asyncio

        try:
            try:
                if thrown:
                    raise thrown
                if not self._connection.inherited:
                    await self._outcome.until(self.done)
            except asyncio.CancelledError:
                self._stop()
                while not self.done() and not self._connection.inherited:
                    with suppress(asyncio.CancelledError):
                        await self._outcome.until(self.done)
                raise
        except BaseException:
            self.cancel()  # it blocks only for an interrupt or a closed coroutine, which cannot await
            raise
        return self.result()

    def _check_fence(self) -> bool:
        error = self._outcome.value
        if isinstance(error, FarbufError) and error.fenced is False:
            raise error
        return isinstance(error, Exception)

    def _fence(self) -> None:
        self._stop()
        self.wait()

    def _stop(self) -> None:
        """It can be repeated."""
        self._stopping = True
        if self._connection.inherited:
            return
        if self._first.setdefault(None, "stop") == "stop":
            self._outcome.settle(aborted())
        elif self._request:
            self._connection.cancel(self._request)

    def _start(self) -> bool:
        """False if it was stopped first. Otherwise the caller must settle it."""
        return self._first.setdefault(None, "start") == "start"

    def _check(self) -> None:
        self._connection.check()
        if self._stopping:
            raise aborted()

    def _send(self, request: Request) -> Request:
        self._check()
        self._request = request
        self._connection.send(request)
        if self._stopping:  # `_stop` may have come too early to see the request
            self._connection.cancel(request)
        return request

    def _abandon(self) -> None:
        """For an interrupted `start_copy`, whose caller never gets the transfer. It can be repeated."""
        self._stop()
        if (request := self._request) and request.lane:
            self._connection.wait(request, request.done)


def aborted() -> FarbufError:
    return FarbufError("ABORTED", "the copy was cancelled", fenced=True)
