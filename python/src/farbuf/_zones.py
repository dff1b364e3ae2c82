"""Cheap views of a whole model's arrays, for an embedded node.

Creating a region for an array takes longer than copying the array on a GPU. So the address space is divided into
512 GiB zones, and an array is viewed as a slice of its zone's region. Only those slices are ever read.
"""

from __future__ import annotations

from . import _cuda
from ._arrays import Located
from ._exporters import Export
from ._regions import Regions
from ._views import Slice, View

_ZONE = 1 << 39


class Zones:
    def __init__(self, regions: Regions) -> None:
        self._regions = regions
        self._known: dict[tuple[int | None, int], View] = {}

    def view_of(self, array: Located | None) -> View | None:
        """A read-only view that does not keep the array alive. None for a strided array or a non-embedded node."""
        if not (self._regions.connection.is_embedded and array and not array.rows and 0 < array.span <= _ZONE):
            return None
        start = max(array.address - array.address % _ZONE, 1)
        if (zone := self._known.get((array.gpu, start))) is None:
            memory = "host" if array.gpu is None else _cuda.devices()[array.gpu].id
            # The region also covers the next zone, because an array may cross the boundary.
            export = Export(
                memory=memory, type="address", size=2 * _ZONE, address=start, read_only=True, unmappable=True
            )
            zone = self._known.setdefault((array.gpu, start), self._regions.adopt(export))
        return Slice(zone, array.address - start, array.span)
