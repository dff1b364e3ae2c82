"""Validates `meta`, refusing any value that would not survive being sent as JSON, where numbers are 64-bit floats."""

from __future__ import annotations

import math
from typing import Any

from ._errors import FarbufError

_LARGEST_INTEGER = 2**53 - 1
_DEEPEST = 200


def checked(meta: Any) -> Any:
    _check(meta, "meta", 0)
    return meta


def received(meta: Any) -> Any:
    """Restores large floats: JavaScript writes them without an exponent, so Python parses them as integers."""
    if isinstance(meta, list):
        return [received(item) for item in meta]
    if isinstance(meta, dict):
        return {key: received(item) for key, item in meta.items()}
    return float(meta) if isinstance(meta, int) and abs(meta) > _LARGEST_INTEGER else meta


def _check(value: Any, where: str, depth: int) -> None:
    if depth > _DEEPEST:
        raise FarbufError("INVALID", f"meta must be JSON, and it contains itself or is over {_DEEPEST} levels deep")
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                raise _refusal(where, f"has the key {key!r}", "Use text for keys")
            _check(item, f"{where}[{key!r}]", depth + 1)
    elif isinstance(value, (list, tuple)):  # allowed for array shapes, although a tuple arrives as a list
        for index, item in enumerate(value):
            _check(item, f"{where}[{index}]", depth + 1)
    elif isinstance(value, int):
        if abs(value) > _LARGEST_INTEGER:
            raise _refusal(where, "is an integer beyond 2**53 - 1", "Pass it as text")
    elif isinstance(value, float):
        if not math.isfinite(value) or (value == 0 and math.copysign(1, value) < 0):
            raise _refusal(where, f"is {value}", "Pass it as text")
    elif not (value is None or isinstance(value, str)):
        fix = "Pass list(...) of it" if isinstance(value, set) else "Use dicts, lists, text and numbers"
        raise _refusal(where, f"is a {type(value).__name__}", fix)


def _refusal(where: str, fault: str, fix: str) -> FarbufError:
    return FarbufError("INVALID", f"{where} {fault}, which JSON does not keep exactly", fix)
