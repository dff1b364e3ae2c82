from __future__ import annotations

import bisect
from typing import TYPE_CHECKING

from ._arrays import Located
from ._views import View, rows_of

if TYPE_CHECKING:
    from ._region import Region


class Addresses:
    """Finds the region that contains an array. It needs no lock, since its list and dict operations are atomic."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._regions: dict[int, Region] = {}

    def add(self, region: Region, address: int) -> None:
        region._addresses += (address,)
        self._regions[address] = region
        bisect.insort(self._starts, address)

    def remove(self, region: Region) -> None:
        addresses, region._addresses = region._addresses, ()
        for address in addresses:
            if self._regions.get(address) is region:
                del self._regions[address]
            if address in self._starts:
                self._starts.remove(address)

    def view_of(self, array: Located, writable: bool) -> View | None:
        before = bisect.bisect_right(self._starts, array.address)
        for start in self._starts[before - 1 : before]:
            region, offset = self._regions.get(start), array.address - start
            if region is None or region._freed or not 0 <= offset <= region.size - array.span:
                continue
            # A read-only region is mapped copy-on-write, so a writable array over it may differ from the region.
            if region.read_only and not writable and not array.read_only:
                continue
            return rows_of(region if array.span == region.size else region.slice(offset, array.span), array.rows)
        return None
