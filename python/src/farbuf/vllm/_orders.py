"""What the scheduler's connector and the workers' connectors tell each other. Everything here is pickled."""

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
    """One step's orders."""

    offers: list[Offer] = field(default_factory=list)
    holds: dict[str, str] = field(default_factory=dict)
    """For each lease, the finished request whose blocks are kept until it ends."""
    revokes: list[str] = field(default_factory=list)

    claims: list[tuple[str, Ticket | FarbufError, str]] = field(default_factory=list)
    """A request, its ticket or what is wrong with that, and its digest."""
    loads: list[Load] = field(default_factory=list)
    cancels: list[str] = field(default_factory=list)
    releases: list[tuple[str, bool]] = field(default_factory=list)
    """A request, and whether the engine refused it."""

    def is_empty(self) -> bool:
        return not any(vars(self).values())
