from __future__ import annotations

import math
import time

from ._direct import RUNNING, SETTLED, WAIT_MILLISECONDS, DirectCopies, Record
from ._operation import Operation
from ._receipts import Receipt


class Transfer(Operation[Receipt]):
    """A copy that is under way. Poll it with `done()`, block on `result()`, or await it."""

    _direct: tuple[DirectCopies, Record, int] | None = None
    """Set while the engine has it as a direct copy, with its size."""

    def done(self) -> bool:
        if (direct := self._direct) and direct[1].state == SETTLED and not direct[1].code and not self._outcome.settled:
            copies, record, size = direct
            if receipt := copies.outcome(record, size):
                self._outcome.settle(receipt)
        return self._outcome.settled

    def wait(self, timeout: float | None = None) -> bool:
        """Whether it has settled within that many seconds. If not, it goes on."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        # Waiting in the engine saves waking a second thread.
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
