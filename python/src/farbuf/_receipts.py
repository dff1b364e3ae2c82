from __future__ import annotations

from typing import Any, NamedTuple


class Rejection(NamedTuple):
    transport: str
    reason: str
    fix: str


class Path(NamedTuple):
    transport: str
    host_copies: int
    """How often the payload was copied into one of farbuf's host buffers, at both ends. Socket buffers do not count."""
    pcie_crossings: int | None
    rejected: tuple[Rejection, ...]
    """Each faster path, and why it was not taken."""


class Receipt(NamedTuple):
    bytes: int
    path: Path


def path_from(wire: dict[str, Any]) -> Path:
    rejected = tuple([Rejection(each["transport"], each["reason"], each["fix"]) for each in wire["rejected"]])
    return Path(wire["transport"], wire["hostCopies"], wire["pcieCrossings"], rejected)


def receipt_from(wire: dict[str, Any]) -> Receipt:
    return Receipt(wire["bytes"], path_from(wire["path"]))
