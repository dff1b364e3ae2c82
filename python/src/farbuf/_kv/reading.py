"""Looks up a request's leases, validates them, and selects the bytes that one decoder rank reads."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import FarbufError
from .._node import Node
from .._remote import Remote
from .._views import View, layers
from .layout import Geometry, Placement, assign_heads, mismatch, select
from .pool import Blocks, Part
from .producer import COUNTER, lease_name
from .ticket import VERSION, Ticket

LOOKUP_SECONDS = 10.0

# How long to wait for a lease to appear. A producer that is busy with a long inference step creates the lease late.
_LATEST_SECONDS = 60.0


async def find_leases(node: Node, ticket: Ticket) -> list[Remote]:
    return list(await asyncio.gather(*[_find(node, url, ticket) for url in ticket.nodes]))


async def _find(node: Node, url: str, ticket: Ticket) -> Remote:
    started, was_made = time.monotonic(), False
    while True:
        try:
            lease = await node.start_lookup(f"{url}/{lease_name(ticket.lease)}", timeout=LOOKUP_SECONDS)
        except FarbufError as error:
            waited = time.monotonic() - started
            if error.code != "NOT_FOUND":
                raise
            if was_made or waited > _LATEST_SECONDS:
                reason = "the request's KV cache is gone: it was read already, or its lease has expired"
                raise FarbufError("STALE", reason, peer=error.peer) from None
            counter, made = await node.start_lookup(f"{url}/{COUNTER}", timeout=LOOKUP_SECONDS), np.zeros(1, np.uint64)
            await node.start_copy(counter, made, timeout=LOOKUP_SECONDS)
            if not (was_made := int(made[0]) >= ticket.sequence):
                await asyncio.sleep(min(waited / 10, 0.02))
            continue
        if not isinstance(lease.meta, dict) or lease.meta.get("kv") != VERSION:
            raise FarbufError(
                "PROTOCOL", "the lease is of another version", "Use one release of farbuf on both", lease.peer
            )
        return lease


def check_request(leases: Sequence[Remote], digest: str) -> None:
    if any(lease.meta["digest"] != digest for lease in leases):
        raise FarbufError(
            "DENIED", "the KV cache is that of another prompt, adapter, salt or image", peer=leases[0].peer
        )


def check_model(leases: Sequence[Remote], model: dict[str, Any]) -> None:
    for lease in leases:
        theirs = lease.meta["model"]
        if keys := [key for key in model if theirs.get(key) != model[key]]:
            differences = "; ".join(f"{key} is {theirs.get(key)!r} there and {model[key]!r} here" for key in keys)
            raise mismatch(f"the producer runs another model: {differences}", "Start both with the same options")


def pieces_to_read(
    leases: Sequence[Remote], parts: Sequence[Part], blocks: Blocks, tokens: range, rank: int
) -> tuple[list[View], list[View]]:
    """Returns the source and destination views for one copy, which reads the KV data of `tokens` into `blocks`."""
    if any([each["layers"] for each in lease.meta["parts"]] != [part.numbers for part in parts] for lease in leases):
        raise mismatch(
            "the producer groups its layers differently", "Use the hybrid KV cache manager on both or on neither"
        )
    sources, destinations = [], []
    for index, part in enumerate(parts):
        theirs = [placement_in(lease.meta["parts"][index]) for lease in leases]
        ours = part.place(blocks)
        for source, heads in assign_heads([each.geometry for each in theirs], part.geometry, rank).items():
            taken, filled = select(theirs[source], ours, tokens, heads)
            leased, size = leases[source].parts[index], len(theirs[source].pages) * theirs[source].page_stride
            stack = layers([leased.slice(layer * size, size) for layer in range(len(part.numbers))])
            sources.append(stack.pages(taken.size, taken.indices, stride=taken.stride))
            destinations.append(part.view(filled))
    return sources, destinations


def placement_in(part: dict[str, Any]) -> Placement:
    """Returns one layer's layout inside a lease. In a lease, the request's pages are consecutive."""
    geometry = Geometry(**part["geometry"])
    return Placement(geometry, part["first_token"], np.arange(part["pages"]), geometry.page_bytes)
