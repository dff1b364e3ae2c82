"""Shares one prefill rank's KV cache as a lease per request. A lease lasts until it is released or expires."""

from __future__ import annotations

import logging
import queue
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from .._errors import FarbufError
from .._events import ShareEnded
from .._node import Node, Share
from .._views import View
from .layout import Selection
from .pool import Blocks, Pool
from .ticket import VERSION

COUNTER = "kv/leases"
"""The name of the share in which the producer keeps the sequence number of its latest lease.

A consumer that cannot find a lease reads this number to learn whether the lease has ended or is yet to be made.
"""

_log = logging.getLogger("farbuf")


def lease_name(lease: str) -> str:
    return f"kv/{lease}"


def lease_of(pool: Pool, blocks: Blocks) -> tuple[list[View], list[dict[str, Any]]]:
    """Returns a view of a request's pages for each `Part` of the pool, and the metadata that describes their layout."""
    views, parts = [], []
    for part in pool.parts:
        geometry, first_token, pages, stride = part.place(blocks)
        views.append(part.view(Selection(geometry.page_bytes, pages, stride)))
        parts.append(
            {"layers": part.numbers, "geometry": geometry._asdict(), "first_token": first_token, "pages": len(pages)}
        )
    return views, parts


class Offer(NamedTuple):
    lease: str
    sequence: int
    blocks: Blocks
    digest: str


class Producer:
    """Makes and revokes one rank's leases. Only the `use` method can block.

    `on_ended(lease, reason)` is called once per lease, after the lease's memory is fenced.
    """

    def __init__(self, node: Node, model: dict[str, Any], seconds: float, on_ended: Callable[[str, str], None]) -> None:
        self._node, self._model, self._seconds, self._on_ended = node, model, seconds, on_ended
        self._pool: Pool | None = None
        self._shares: dict[str, Share] = {}
        self._lock = threading.Lock()
        counter = node.alloc(8, memory="host")
        self._counted = counter.bytes().cast("Q")
        node.share(counter, name=COUNTER)
        self._work: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        for name, target in (("farbuf-leases", self._serve), ("farbuf-events", self._listen)):
            threading.Thread(target=target, name=name, daemon=True).start()

    def use(self, pool: Pool | None) -> None:
        """Switches to another pool, or to none, and revokes all existing leases."""
        with self._lock:
            self._pool = pool
        for lease in list(self._shares):
            self._revoke(lease)

    def offer(self, offer: Offer) -> None:
        self._work.put(lambda: self._share(offer))

    def revoke(self, lease: str) -> None:
        self._work.put(lambda: self._revoke(lease))

    def _serve(self) -> None:
        while True:
            self._work.get()()

    def _share(self, offer: Offer) -> None:
        try:
            with self._lock:
                self._shares[offer.lease] = self._make_share(offer)
        except Exception as error:
            _log.error("cannot lease a request's KV cache: %s", error)
            self._on_ended(offer.lease, "failed")
        self._counted[0] = offer.sequence

    def _make_share(self, offer: Offer) -> Share:
        if self._pool is None:
            raise FarbufError("STALE", "the KV cache is asleep")
        views, parts = lease_of(self._pool, offer.blocks)
        meta = {"kv": VERSION, "digest": offer.digest, "model": self._model, "seconds": self._seconds, "parts": parts}
        # No need to wait for the CUDA stream: a consumer learns the lease's name only after the prefill has finished.
        return self._node.share(
            views, name=lease_name(offer.lease), ttl=self._seconds, meta=meta, stream=False, events=True
        )

    def _revoke(self, lease: str) -> None:
        if share := self._shares.get(lease):
            try:
                share.revoke()
            except FarbufError as error:
                _log.error("a lease's blocks stay held, since it could not be fenced: %s", error)
                return
            self._end(lease, "revoked")

    def _listen(self) -> None:
        try:
            while True:
                if isinstance(event := self._node.next_event(), ShareEnded):
                    self._end(event.name.removeprefix(lease_name("")), event.reason)
        except FarbufError:  # the node has closed, so every lease is over
            self.use(None)

    def _end(self, lease: str, reason: str) -> None:
        with self._lock:  # waits for `_share`: a lease can end before it is stored in `_shares`
            was_held = self._shares.pop(lease, None) is not None
        if was_held:
            self._on_ended(lease, reason)
