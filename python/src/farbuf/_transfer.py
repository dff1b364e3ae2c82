from __future__ import annotations

import math
import time

from ._direct import RUNNING, SETTLED, WAIT_MILLISECONDS, DirectCopies, Record
from ._operation import Operation
from ._receipts import Receipt


class Transfer(Operation[Receipt]):
    """A copy that is under way. Poll it with `done()`, block on `result()`, or await it."""

    _direct: tuple[DirectCopies, Record, int] | None = None
    """Set if the copy was started directly in the engine. The last item is the copy's size."""

    def done(self) -> bool:
        if (direct := self._direct) and direct[1].state == SETTLED and not direct[1].code and not self._outcome.settled:
            copies, record, size = direct
            if receipt := copies.outcome(record, size):
                self._outcome.settle(receipt)
        return self._outcome.settled

    def wait(self, timeout: float | None = None) -> bool:
        """Waits up to `timeout` seconds, and returns whether the copy finished. A timeout does not cancel it."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        # Wait inside the engine, which is faster than being woken by the thread that collects finished copies.
        while (direct := self._direct) and direct[1].state == RUNNING and (left := deadline - time.monotonic()) > 1e-3:
            direct[0].wait(direct[1], int(min(left * 1000, WAIT_MILLISECONDS)))
        return super().wait(None if timeout is None else deadline - time.monotonic())

    def _stop(self) -> None:
        super()._stop()
        if direct := self._direct:
            direct[0].cancel(direct[1])

    def _abandon(self) -> None:
        super()._abandon()
        if direct := self._direct:
            direct[0].fence(direct[1])
