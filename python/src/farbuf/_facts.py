"""Converts the node's JSON answers to Python's naming and units."""

from __future__ import annotations

import re
from typing import Any

from ._errors import error_from
from ._receipts import path_from

# The keys inside these fields are data, such as the names of services, so they are not converted to snake_case.
_OPAQUE = ("meta", "services", "versions")
_SECONDS_PER_UNIT = {"_us": 1e-6, "_ms": 1e-3}


class Facts(dict[str, Any]):
    """A dict whose keys are also attributes. Keys are the TypeScript API's, in snake_case. Times are in seconds."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no {name!r}, only {', '.join(self)}")
        return self[name]


def facts_from(wire: Any) -> Any:
    if isinstance(wire, list):
        return [facts_from(item) for item in wire]
    if not isinstance(wire, dict):
        return wire
    if "hostCopies" in wire and "rejected" in wire:
        return path_from(wire)
    if "code" in wire and "reason" in wire:
        return error_from(wire)
    facts = Facts()
    for key, value in wire.items():
        name = re.sub("(?<=[a-z0-9])[A-Z]", lambda found: f"_{found[0].lower()}", key)
        if name[-3:] in _SECONDS_PER_UNIT and isinstance(value, (int, float)):
            name, value = name[:-3], value * _SECONDS_PER_UNIT[name[-3:]]
        facts[name] = value if key in _OPAQUE else facts_from(value)
    return facts
