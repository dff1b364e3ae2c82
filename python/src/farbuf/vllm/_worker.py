"""The part of the connector in each vLLM worker. It follows the scheduler's instructions, and collects the results."""

from __future__ import annotations

import logging
import threading
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorTransferResults

from .._kv.consumer import Consumer, Loaded
from .._kv.pool import LayerSpec, Pool
from .._kv.producer import Producer
from .._node import Node
from ._metrics import Stats
from ._orders import Orders

_log = logging.getLogger("farbuf")


class Worker:
    def __init__(self, node: Node, model: dict[str, Any], rank: int, ranks: int, lease_seconds: float) -> None:
        self.node, self._rank, self._ranks = node, rank, ranks
        self._producer = Producer(node, model, lease_seconds, self._lease_ended)
        self._consumer = Consumer(node, model, rank, self._loaded)
        self._pool: Pool | None = None
        self._lock = threading.Lock()
        self._results, self._stats = KVConnectorTransferResults(), Stats()
        self._holds: dict[str, str] = {}
        self._undecided: dict[str, bool] = {}
        """The leases that vLLM's scheduler has not yet said to keep or revoke. A value is True once its lease ends."""

    def wrap(self, caches: dict[str, Any], specs: dict[str, LayerSpec]) -> None:
        if self._pool is None:
            self._pool = self._consumer.pool = Pool(self.node, caches, specs, self._rank, self._ranks)
            self._producer.use(self._pool)

    def unwrap(self) -> None:
        pool, self._pool, self._consumer.pool = self._pool, None, None
        self._producer.use(None)
        if pool:
            pool.free()

    def before_forward(self, orders: Orders) -> None:
        with self._lock:
            for offer in orders.offers:
                self._undecided[offer.lease] = False
                self._stats.count("leases")
                self._producer.offer(offer)
            for lease, request in orders.holds.items():
                if self._undecided.pop(lease):
                    self._results.finished_sending.add(request)
                else:
                    self._holds[lease] = request
            for lease in orders.revokes:
                del self._undecided[lease]
                self._producer.revoke(lease)
        for claim in orders.claims:
            self._consumer.claim(*claim)
        for release in orders.releases:
            self._consumer.release(*release)

    def start_loads(self, orders: Orders) -> None:
        for load in orders.loads:
            self._consumer.load(load)
        for request in orders.cancels:
            self._consumer.cancel(request)

    def take_results(self) -> KVConnectorTransferResults:
        with self._lock:
            results, self._results = self._results, KVConnectorTransferResults()
        return results

    def take_stats(self) -> Stats | None:
        with self._lock:
            if self._stats.is_empty():
                return None
            stats, self._stats = self._stats, Stats()
        return stats

    def _lease_ended(self, lease: str, reason: str) -> None:
        if reason == "expired":
            _log.warning("no decoder read a request's KV cache before its lease expired")
        with self._lock:
            self._stats.count(f"leases_{reason}")
            if request := self._holds.pop(lease, None):
                self._results.finished_sending.add(request)
            elif lease in self._undecided:
                self._undecided[lease] = True

    def _loaded(self, loaded: Loaded) -> None:
        with self._lock:
            self._results.finished_recving.add(loaded.request)
            if loaded.receipt:
                self._stats.add_load(loaded.receipt.bytes, loaded.seconds)
            else:
                self._results.failed_recving.add(loaded.request)
                self._stats.count("failed_loads")
