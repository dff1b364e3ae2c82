"""Delays a copy until the work queued earlier on the caller's CUDA stream has finished."""

from __future__ import annotations

import queue
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

from . import _cuda
from ._errors import FarbufError

_STALL_SECONDS = 30.0


def _current_stream(ordinal: int) -> int:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and torch.cuda.is_initialized():
        raw = getattr(torch._C, "_cuda_getCurrentRawStream", None)  # the public call costs microseconds more
        return int(raw(ordinal) if raw else torch.cuda.current_stream(ordinal).cuda_stream)
    return int(cupy.cuda.get_current_stream(ordinal).ptr) if cupy else 0


def mark_streams(devices: Iterable[_cuda.Device], stream: Any) -> list[_cuda.Mark]:
    """Records an event on `stream`, or by default on each device's current stream. Idle streams are skipped."""
    if stream is False:
        return []
    if stream is None:
        return [mark for device in devices if (mark := device.mark(_current_stream(device.ordinal)))]
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if type(handle) is not int:
        raise FarbufError("INVALID", "stream must be a PyTorch or CuPy stream, a CUDA stream's handle, or False")
    ordinal = getattr(stream, "device_index", getattr(stream, "device_id", -1))
    device = _cuda.devices()[ordinal] if ordinal >= 0 else next(iter(devices), None) or _cuda.devices()[0]
    return [mark] if (mark := device.mark(handle)) else []


def _pause(waited: float) -> None:
    """Sleeps between polls. Polling is needed because the driver's own wait has no cancellation or deadline."""
    time.sleep(min(max(waited / 20, 10e-6), 1e-3))


class Gate:
    def __init__(self, marks: list[_cuda.Mark], timeout: float | None, check: Callable[[], None]) -> None:
        self.since = time.monotonic()
        self._marks = marks
        self._timeout = _STALL_SECONDS if timeout is None else timeout
        self._check = check

    def is_open(self) -> bool:
        self._check()
        if all(map(_cuda.Mark.reached, self._marks)):
            return True
        if time.monotonic() - self.since < self._timeout:
            return False
        raise FarbufError("TIMEOUT", f"the CUDA stream did not finish its work in {self._timeout:g} s", fenced=True)

    def wait(self) -> None:
        while not self.is_open():
            _pause(time.monotonic() - self.since)


Gated = tuple[Gate, Callable[[], None], Callable[[Exception], None]]
"""(gate, action, handler). The action runs once the gate's CUDA events complete. The handler gets any error."""


def watch_gates(arrivals: queue.SimpleQueue[Gated | None]) -> None:
    """Runs each action from `arrivals` once its `Gate`'s CUDA events have completed. One thread polls all the gates."""
    waiting: list[Gated] = []
    is_open = True
    while is_open or waiting:
        while is_open and not (waiting and arrivals.empty()):
            is_open = _admit(arrivals.get(), waiting)
        waiting = [gated for gated in waiting if not _settle(*gated)]
        if waiting:
            _pause(time.monotonic() - waiting[-1][0].since)


def _admit(gated: Gated | None, waiting: list[Gated]) -> bool:
    if gated:
        waiting.append(gated)
    return gated is not None


def _settle(gate: Gate, on_open: Callable[[], None], on_failure: Callable[[Exception], None]) -> bool:
    try:
        if not gate.is_open():
            return False
        on_open()
    except Exception as error:
        on_failure(error)
    return True
