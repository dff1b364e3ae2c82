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
    """A copy or look-up that is under way. Poll it with `done()`, block on `result()`, or await it."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._outcome: Outcome[T | Exception] = Outcome()
        self._stopping = False
        self._request: Request | None = None
        self._first: dict[None, str] = {}  # "start" or "stop", whichever came first; a dict, for atomic setdefault
        self._waits: dict[object, Coroutine[Any, Any, T]] = {}

    def done(self) -> bool:
        """Whether the operation has finished, successfully or not."""
        return self._outcome.settled

    def wait(self, timeout: float | None = None) -> bool:
        """Waits up to `timeout` seconds, and returns whether the operation finished. A timeout does not cancel it."""
        return self._connection.wait(self._outcome, self.done, timeout)

    def result(self) -> T:
        """Blocks until the operation finishes, then returns its result or raises its error."""
        self.wait()
        if isinstance(value := self._outcome.value, Exception):
            raise value
        return value

    def cancel(self) -> bool:
        """Cancels and waits for the fence, raising if that fails. Returns False if the operation already succeeded."""
        despite_interrupts(self._fence)
        error = self._outcome.value
        if isinstance(error, FarbufError) and error.fenced is False:
            raise error
        return isinstance(error, Exception)

    def __repr__(self) -> str:
        state = "running" if not self.done() else "failed" if isinstance(self._outcome.value, Exception) else "done"
        return f"<farbuf.{type(self).__name__}, {state}>"

    def __await__(self) -> Generator[Any, None, T]:
        return self._await(None).__await__()

    # This class is a coroutine so that asyncio calls its `throw` even if the task is cancelled before it first runs.
    # asyncio would wrap a plain awaitable in another coroutine, which would swallow that cancellation.

    def send(self, value: Any, /) -> Any:
        return self._step(None)

    def throw(self, kind: Any, value: Any = None, traceback: Any = None, /) -> Any:
        return self._step(value or (kind() if isinstance(kind, type) else kind))

    def close(self) -> None:
        """Cancels the operation. Part of the coroutine protocol, like `send` and `throw`."""
        self.cancel()

    def _step(self, thrown: BaseException | None) -> Any:
        import asyncio  # slow to import, but already loaded whenever this runs

        task = asyncio.current_task()  # several tasks may await the same operation
        if (waiting := self._waits.pop(task, None)) is None:
            waiting, thrown = self._await(thrown), None
        future = waiting.send(None) if thrown is None else waiting.throw(thrown)
        self._waits[task] = waiting
        return future

    async def _await(self, thrown: BaseException | None) -> T:
        """Awaits the result. If the task is cancelled, stops the operation and awaits its fence before re-raising."""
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
            self.cancel()  # blocks only after an interrupt or GeneratorExit, where awaiting is impossible
            raise
        return self.result()

    def _fence(self) -> None:
        self._stop()
        self.wait()

    def _stop(self) -> None:
        """Requests cancellation without waiting for it. Idempotent."""
        self._stopping = True
        if self._connection.inherited:
            return
        if self._first.setdefault(None, "stop") == "stop":
            self._outcome.settle(aborted())
        elif self._request:
            self._connection.cancel(self._request)

    def _start(self) -> bool:
        """Returns whether the operation may start: False after `_stop`. If True, the caller must settle `_outcome`."""
        return self._first.setdefault(None, "start") == "start"

    def _check(self) -> None:
        self._connection.check()
        if self._stopping:
            raise aborted()

    def _send(self, request: Request) -> Request:
        self._check()
        self._request = request
        self._connection.send(request)
        if self._stopping:  # a concurrent `_stop` may have run before the request was sent
            self._connection.cancel(request)
        return request

    def _abandon(self) -> None:
        """Stops the copy when `start_copy` is interrupted, since its caller then has nothing to cancel. Idempotent."""
        self._stop()
        if (request := self._request) and request.lane:
            self._connection.wait(request, request.done)


def aborted() -> FarbufError:
    return FarbufError("ABORTED", "the copy was cancelled", fenced=True)
