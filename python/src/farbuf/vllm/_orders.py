"""The messages between the connector in vLLM's scheduler and those in its workers. All must be picklable."""

from __future__ import annotations

from dataclasses import dataclass, field

from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorHandshakeMetadata, KVConnectorMetadata

from .._errors import FarbufError
from .._kv.consumer import Load
from .._kv.producer import Offer
from .._kv.ticket import Ticket


@dataclass
class Handshake(KVConnectorHandshakeMetadata):
    url: str


@dataclass
class Orders(KVConnectorMetadata):
    """The scheduler's instructions to the workers for one step."""

    offers: list[Offer] = field(default_factory=list)
    holds: dict[str, str] = field(default_factory=dict)
    """Maps each lease to a finished request. vLLM must keep that request's blocks until the lease ends."""
    revokes: list[str] = field(default_factory=list)

    claims: list[tuple[str, Ticket | FarbufError, str]] = field(default_factory=list)
    """Each item is (request id, the producer's `Ticket` or the error from parsing it, request digest)."""
    loads: list[Load] = field(default_factory=list)
    cancels: list[str] = field(default_factory=list)
    releases: list[tuple[str, bool]] = field(default_factory=list)
    """Each item is (request id, whether vLLM refused the request)."""

    def is_empty(self) -> bool:
        return not any(vars(self).values())
