"""Waiting that survives an interrupt.

An interrupt is an exception from a signal handler, such as KeyboardInterrupt. CPython runs handlers, and switches
threads, when a function starts, when a call returns and when a loop repeats. Handlers and finalizers may also call
farbuf again. So code on a caller's thread follows three rules:

- It changes shared state either with no function call part-way through, or with a single call into C.
- Its cleanup is idempotent, and runs under `despite_interrupts`.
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
    """Retries `step` until it runs uninterrupted. Then re-raises the first interrupt, if there was one."""
    interrupts: list[BaseException] = []
    try:
        while len(interrupts) < _MOST_INTERRUPTS:  # the limit stops a step that always raises from looping forever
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
    """Calls a C function when garbage-collected. A `__del__` written in Python could swallow a KeyboardInterrupt."""

    __del__ = functools.partial.__call__


class Watched:
    """State that threads and coroutines can wait on."""

    def __init__(self) -> None:
        self._wakers: set[Callable[[None], object]] = set()

    def wake_all(self) -> None:
        for wake in self._wakers.copy():
            wake(None)

    def wait_until(self, ready: Callable[[], object], timeout: float) -> None:
        """Returns after the next `wake_all` or the timeout, or at once if `ready()` is true."""
        woken: queue.SimpleQueue[None] = queue.SimpleQueue()
        wake = woken.put
        try:
            self._wakers.add(wake)
            if not ready():
                woken.get(timeout=min(timeout, threading.TIMEOUT_MAX / 2))
        except queue.Empty:
            pass
        finally:
            self._wakers.discard(wake)

    async def until(self, ready: Callable[[], object]) -> None:
        import asyncio  # slow to import, but already loaded whenever this runs

        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: None) -> None:
            with suppress(RuntimeError):  # the event loop was closed while the task was waiting
                loop.call_soon_threadsafe(woken.set)

        try:
            self._wakers.add(wake)
            while not ready():
                await woken.wait()
                woken.clear()
        finally:
            self._wakers.discard(wake)


class Outcome(Watched, Generic[T]):
    """A minimal future that is safe under interrupts. Only the first `settle` sets the value."""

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
        """Calls `action` when the value is set. A race may call it more than once."""
        self._wakers.add(action)
        if self.settled:
            action(None)


class Workers(Generic[T]):
    """Threads that serve one queue until they read None. They are daemons, so they never delay interpreter exit."""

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
        self.close()  # this thread took None from the queue; put it back, so that the other threads exit too
