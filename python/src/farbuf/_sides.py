"""Turns a copy's source or destination into a list. Each item is a view, or host bytes that must be staged."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from . import _arrays
from ._errors import FarbufError
from ._regions import Regions
from ._staging import End, part_of, size_of
from ._views import View, flatten

_NAMES_SHOWN = 5


def ends_of(regions: Regions, nested: Any, writable: bool, in_place: bool = True) -> list[End]:
    ends: list[End] = []
    for item in flatten(nested):
        if isinstance(item, View):
            ends.append(item)
        elif view := regions.view_of(located := _arrays.require(item), writable, in_place):
            ends.append(view)
        else:
            ends += _arrays.host_runs(located)
    return ends


def in_order_of(names: Mapping[Any, Any], arrays: Mapping[Any, Any]) -> list[Any]:
    """Orders `arrays` by the keys of `names`, so that a copy between two dicts matches arrays by name."""
    if different := sorted(map(str, names.keys() ^ arrays.keys())):
        more = f" and {len(different) - _NAMES_SHOWN} more" if len(different) > _NAMES_SHOWN else ""
        raise FarbufError("INVALID", f"only one side has {', '.join(different[:_NAMES_SHOWN])}{more}")
    return [arrays[name] for name in names]


def fill_once(regions: Regions, sources: list[End], arrays: Mapping[Any, Any]) -> tuple[list[End], list[End]]:
    """Returns the source and destination of a copy into a `state_dict`. Tied weights are included only once."""
    destinations: list[End] = []
    wanted: list[tuple[int, int]] = []
    seen: set[tuple[int, int]] = set()
    position = 0
    for item in flatten(arrays):
        ends = ends_of(regions, item, writable=True)
        size = sum(map(size_of, ends))
        located = None if isinstance(item, View) else _arrays.require(item)
        identity = (located.address, size) if located and size and not located.rows else None
        if identity not in seen:
            destinations += ends
            start = wanted.pop()[0] if wanted and wanted[-1][1] == position else position
            wanted.append((start, position + size))
        if identity:
            seen.add(identity)
        position += size
    if wanted == [(0, position)] or position != sum(map(size_of, sources)):
        return sources, destinations
    return _ranges_of(sources, wanted), destinations


def _ranges_of(ends: Sequence[End], ranges: Sequence[tuple[int, int]]) -> list[End]:
    taken, position = [], 0
    for end in ends:
        size = size_of(end)
        for start, stop in ranges:
            low, high = max(start - position, 0), min(stop - position, size)
            if low < high:
                taken.append(end if high - low == size else part_of(end, low, high - low))
        position += size
    return taken
