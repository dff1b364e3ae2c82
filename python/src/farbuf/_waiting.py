"""Waiting that survives an interrupt.

An interrupt is an exception from a signal handler, such as KeyboardInterrupt. CPython runs handlers, and switches
threads, when a function starts, when a call returns and when a loop repeats. Handlers and finalizers may also call
farbuf again. So code on a caller's thread follows three rules:

- A change of shared state has no call in its middle, or is a single call into C.
- Cleanup can be repeated, and runs under `despite_interrupts`.
- It uses no Condition, Semaphore, Future or executor, since an interrupt can leave their locks held.
"""

from __future__ import annotations

import _thread
import functools
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from ._errors import FarbufError

T = TypeVar("T")

_MOST_INTERRUPTS = 1000


def despite_interrupts(step: Callable[[], object]) -> None:
    """Repeats `step` until it ends without an interrupt, and then raises the first interrupt."""
    interrupts: list[BaseException] = []
    try:
        while len(interrupts) < _MOST_INTERRUPTS:  # an exception that always comes back is no interrupt
            try:
                step()
                return
            except FarbufError:
                raise
            except BaseException as interrupt:
                interrupts += (interrupt,)
    finally:
        if interrupts:
            raise interrupts[0]


class Finalizer(functools.partial[object]):
    """Calls a C function when it is dropped. A `__del__` in Python would swallow an interrupt that came during it."""

    __del__ = functools.partial.__call__


class Watched:
    """State that threads and coroutines can wait on."""

    def __init__(self) -> None:
        self._wakers: set[Callable[[None], object]] = set()

    def wake_all(self) -> None:
        for wake in self._wakers.copy():
            wake(None)

    def wait_until(self, ready: Callable[[], object], timeout: float | None) -> None:
        """Returns after the next `wake_all` or the timeout, or at once if `ready`."""
        woken: queue.SimpleQueue[None] = queue.SimpleQueue()
        wake = woken.put
        try:
            self._wakers.add(wake)
            if not ready():
                woken.get(timeout=None if timeout is None else min(max(timeout, 0), threading.TIMEOUT_MAX / 2))
        except queue.Empty:
            pass
        finally:
            self._wakers.discard(wake)

    async def until(self, ready: Callable[[], object]) -> None:
        import asyncio  # slow to import, and already there if this runs

        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: None) -> None:
            with suppress(RuntimeError):  # the loop was closed under its task
                loop.call_soon_threadsafe(woken.set)

        try:
            self._wakers.add(wake)
            while not ready():
                await woken.wait()
                woken.clear()
        finally:
            self._wakers.discard(wake)


class Outcome(Watched, Generic[T]):
    """A value that comes later. The first `settle` decides it."""

    value: T
    settled = False

    def done(self) -> bool:
        return self.settled

    def settle(self, value: T) -> None:
        if not self.settled:
            self.value, self.settled = value, True
        if self._wakers:
            self.wake_all()
            self._wakers.clear()

    def then(self, action: Callable[[None], object]) -> None:
        """Runs `action` at least once, when the value is there."""
        self._wakers.add(action)
        if self.settled:
            action(None)


class Workers(Generic[T]):
    """Daemon threads that read one queue, so that they never hold up the interpreter's exit. None ends them."""

    def __init__(self, count: int, serve: Callable[[queue.SimpleQueue[T | None]], None]) -> None:
        self._jobs: queue.SimpleQueue[T | None] = queue.SimpleQueue()
        self._missing = count
        self._serve = serve

    def add(self, job: T) -> None:
        if self._missing > 0:
            _thread.start_new_thread(self._run, ())
            self._missing -= 1
        self._jobs.put(job)

    def close(self) -> None:
        self._jobs.put(None)

    def _run(self) -> None:
        self._serve(self._jobs)
        self.close()  # for the next thread
