"""Uses a fixed pool of regions to stage the host arrays that the node cannot map."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

from . import _arrays
from ._errors import FarbufError
from ._region import Region
from ._regions import Regions
from ._views import View
from ._waiting import Watched, despite_interrupts

T = TypeVar("T")

End = View | memoryview

SLOTS = 4
PIECE_BYTES = 4 << 20


class Slots(Watched):
    """The pool of staging regions. Each holds `PIECE_BYTES` for the source and `PIECE_BYTES` for the destination."""

    def __init__(self, regions: Regions) -> None:
        super().__init__()
        self._regions = regions
        self._slots: dict[int, Region] = {}
        self._users: dict[int, object] = {}

    def lend(self, use: Callable[[Region], T], check: Callable[[], None]) -> T:
        def release(is_fenced: bool = True) -> None:
            for index in range(SLOTS):
                if self._users.get(index) is use:
                    if not is_fenced:
                        self._slots.pop(index, None)
                    del self._users[index]
            self.wake_all()

        try:
            while (index := self._claim(use)) is None:
                self._regions.connection.wait(self, lambda: len(self._users) < SLOTS, 0.01)
                check()
            if index not in self._slots:
                self._slots[index] = self._regions.obtain({"op": "alloc", "size": 2 * PIECE_BYTES, "memory": "host"})
            result = use(self._slots[index])
            release()
        except BaseException as error:
            codes = [getattr(each, "code", None) for each in (error, error.__cause__)]
            despite_interrupts(lambda: release("FENCE_FAILED" not in codes))
            raise
        return result

    def _claim(self, user: object) -> int | None:
        for index in range(SLOTS):
            if self._users.setdefault(index, user) is user:
                return index
        return None


def check_overlap(sources: Sequence[End], destinations: Sequence[End]) -> None:
    """Raises if destination arrays overlap each other or a source. The node cannot see this once they are staged."""
    written = sorted(_spans(destinations))
    for (_, end), (start, _) in pairwise(written):
        if start < end:
            raise FarbufError("INVALID", "pieces of the destination overlap", fenced=True)
    for start, end in _spans(sources) if written else ():
        before = bisect.bisect_left(written, (end, 0))
        if before and written[before - 1][1] > start:
            raise FarbufError("INVALID", "the source and the destination overlap", fenced=True)


def _spans(ends: Sequence[End]) -> list[tuple[int, int]]:
    arrays = [end for end in ends if isinstance(end, memoryview) and end.nbytes]
    return [(start := _arrays.address_of(array), start + array.nbytes) for array in arrays]


def size_of(end: End) -> int:
    return end.size if isinstance(end, View) else end.nbytes


def part_of(end: End, offset: int, length: int) -> End:
    return end.slice(offset, length) if isinstance(end, View) else end[offset : offset + length]


def pieces(ends: Sequence[End]) -> Iterator[list[End]]:
    """Splits `ends` into chunks of at most `PIECE_BYTES`. Yields at least one chunk, even for an empty copy."""
    piece: list[End] = []
    room = PIECE_BYTES
    for end in ends:
        size, taken = size_of(end), 0
        if size == 0:
            piece.append(end)
        while taken < size:
            if room == 0:
                yield piece
                piece, room = [], PIECE_BYTES
            length = min(size - taken, room)
            piece.append(part_of(end, taken, length))
            taken, room = taken + length, room - length
    yield piece


def stand_in(piece: Sequence[End], slot: Region, at: int) -> tuple[list[View], list[tuple[memoryview, memoryview]]]:
    """Replaces each array in `piece` with a slice of `slot`. Returns the views, and the (array, slice) pairs."""
    views, pairs = [], []
    for end in piece:
        if isinstance(end, View):
            views.append(end)
        else:
            views.append(slot.slice(at, end.nbytes))
            pairs.append((end, slot.bytes(at, end.nbytes)))
            at += end.nbytes
    return views, pairs
