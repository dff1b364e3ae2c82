"""The ticket in a request's `kv_transfer_params`, which tells the decoder where to read the prefilled KV cache."""

from __future__ import annotations

import hashlib
import ipaddress
import json
import re
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .._errors import FarbufError

VERSION = 1
"""The format version of `kv_transfer_params["farbuf"]` and of a lease's `meta`."""

_MOST_RANKS = 256
_NODE = re.compile(r"far://(?:[\w.-]{1,128}@)?(?P<host>[\w.-]{1,253}|\[[0-9a-fA-F:.]{2,45}\])(?::\d{1,5})?", re.ASCII)
_SECRET = re.compile("[0-9a-f]{32}")


class Ticket(NamedTuple):
    nodes: tuple[str, ...]
    """The URL of each of the producer's ranks."""
    lease: str
    """The lease's random name, which is the same on every rank."""
    sequence: int
    """The lease's sequence number at its producer, counted from 1."""

    def params(self) -> dict[str, Any]:
        fields = {"version": VERSION, "nodes": list(self.nodes), "lease": self.lease, "sequence": self.sequence}
        return {"do_remote_prefill": True, "do_remote_decode": False, "farbuf": fields}


class Producers:
    """The host names, addresses and networks that a decoder may connect to. `allowed=None` permits every host."""

    def __init__(self, allowed: Iterable[str] | None) -> None:
        self._names = None if allowed is None else {entry.lower() for entry in allowed}
        self._networks = []
        for entry in self._names or ():
            try:
                self._networks.append(ipaddress.ip_network(entry, strict=False))
            except ValueError:
                if not _NODE.fullmatch(f"far://{entry}") or ":" in entry:
                    raise FarbufError(
                        "CONFIG", f"producers has {entry!r}, which is no host name, address or network"
                    ) from None

    def allow(self, host: str) -> bool:
        if self._names is None:
            return True
        try:
            address = ipaddress.ip_address(host.strip("[]"))
        except ValueError:
            return host.lower() in self._names
        return any(address in network for network in self._networks)


def read_ticket(params: Any, producers: Producers) -> Ticket:
    """Parses and validates `params`, which are untrusted because they come from an HTTP client."""
    fields = params.get("farbuf") if isinstance(params, dict) else None
    if not isinstance(fields, dict):
        raise FarbufError(
            "INVALID", "kv_transfer_params do not come from farbuf", "Use FarbufConnector on the producer too"
        )
    if fields.get("version") != VERSION:
        raise FarbufError("PROTOCOL", "kv_transfer_params are of another version", "Use one release of farbuf on both")
    nodes, lease, sequence = fields.get("nodes"), fields.get("lease"), fields.get("sequence")
    if not (
        isinstance(nodes, list)
        and 0 < len(nodes) <= _MOST_RANKS
        and all(isinstance(node, str) and _NODE.fullmatch(node) for node in nodes)
        and isinstance(lease, str)
        and _SECRET.fullmatch(lease)
        and type(sequence) is int
    ):
        raise FarbufError("INVALID", "kv_transfer_params are malformed")
    for host in {found["host"] for found in map(_NODE.fullmatch, nodes) if found}:
        if not producers.allow(host):
            raise FarbufError("DENIED", f"{host} is not among the producers", 'Add it to the option "producers"')
    return Ticket(tuple(nodes), lease, sequence)


def digest_of(tokens: Sequence[int], context: Sequence[object] = (), embeddings: bytes = b"") -> str:
    """Hashes a KV cache's inputs, except for the model. `context` is the LoRA adapter, cache salt and images."""
    digest = hashlib.sha256(json.dumps([len(tokens), [each for each in context if each is not None]]).encode())
    digest.update(array("q", tokens))
    digest.update(embeddings)
    return digest.hexdigest()
