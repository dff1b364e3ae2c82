from __future__ import annotations

from typing import Any, NamedTuple


class Rejection(NamedTuple):
    transport: str
    reason: str
    fix: str


class _PathFields(NamedTuple):
    transport: str
    host_copies: int
    """How many times the two ends copied the payload into farbuf's host buffers. Socket buffers do not count."""
    pcie_crossings: int | None
    rejected: tuple[Rejection, ...]
    """Each faster path, and why it was not taken."""


# Programs unpack `Path` and `Receipt` as tuples, so fields added later are attributes outside the tuple.
class Path(_PathFields):
    codec: str | None = None
    """The codec that compressed some of the payload."""
    encrypted: bool = False
    placement: dict[str, Any] | None = None
    """On RDMA with several ports: the `ports` that carried the copy, and a `reason` if they are not the nearest."""
    registration: dict[str, Any] | None = None
    """On RDMA: how the `source` and `destination` memory was registered with the NICs."""

    def changed(self, host_copies: int, codec: str | None) -> Path:
        path = self._replace(host_copies=host_copies)
        path.codec, path.encrypted = codec, self.encrypted
        path.placement, path.registration = self.placement, self.registration
        return path


class _ReceiptFields(NamedTuple):
    bytes: int
    path: Path


class Receipt(_ReceiptFields):
    _saved = 0

    @property
    def wire_bytes(self) -> int:
        """The payload's size after compression, without headers."""
        return self.bytes - self._saved


def receipt_of(size: int, path: Path, saved: int) -> Receipt:
    receipt = Receipt(size, path)
    if saved:
        receipt._saved = saved
    return receipt


def path_from(wire: dict[str, Any]) -> Path:
    rejected = tuple([Rejection(each["transport"], each["reason"], each["fix"]) for each in wire["rejected"]])
    path = Path(wire["transport"], wire["hostCopies"], wire["pcieCrossings"], rejected)
    path.codec, path.encrypted = wire.get("codec"), wire.get("encrypted", path.transport == "tls")
    path.placement, path.registration = wire.get("placement"), wire.get("registration")
    return path


def receipt_from(wire: dict[str, Any]) -> Receipt:
    return receipt_of(wire["bytes"], path_from(wire["path"]), wire["bytes"] - wire.get("wireBytes", wire["bytes"]))
