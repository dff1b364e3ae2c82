"""The connector's statistics, for vLLM's log and its /metrics page."""

from __future__ import annotations

from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.metrics import KVConnectorPromMetrics, KVConnectorStats

_COUNTERS = {
    "loaded_bytes": "Bytes of KV cache that were read from producers",
    "failed_loads": "Loads that failed or were cancelled",
    "leases": "Leases that were made for decoders",
    "leases_released": "Leases that their decoders released",
    "leases_expired": "Leases that ran out",
    "leases_revoked": "Leases that were taken back after an abort, a preemption or sleep",
    "leases_failed": "Leases that could not be made",
}
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Stats(KVConnectorStats):
    """`data` holds the non-zero counters, summed over ranks. `data["seconds"]` lists the duration of each load."""

    data: dict[str, Any]

    def count(self, name: str, amount: int = 1) -> None:
        self.data[name] = self.data.get(name, 0) + amount

    def add_load(self, size: int, seconds: float) -> None:
        self.count("loaded_bytes", size)
        self.data.setdefault("seconds", []).append(seconds)

    def reset(self) -> None:
        self.data = {}

    def is_empty(self) -> bool:
        return not self.data

    def aggregate(self, other: KVConnectorStats) -> Stats:
        for name, value in other.data.items():
            self.data[name] = self.data[name] + value if name in self.data else value
        return self

    def reduce(self) -> dict[str, int | float]:
        summary = {name: value for name, value in self.data.items() if name in _COUNTERS}
        if seconds := self.data.get("seconds"):
            summary |= {"loads": len(seconds), "mean load (ms)": round(1000 * sum(seconds) / len(seconds), 3)}
        return summary


class PrometheusMetrics(KVConnectorPromMetrics):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)

        def per_engine(kind: Any, name: str, text: str, **options: Any) -> dict[int, Any]:
            metric = kind(name=f"vllm:farbuf_{name}", documentation=text, labelnames=self._labelnames, **options)
            return {engine: metric.labels(*labels) for engine, labels in self.per_engine_labelvalues.items()}

        self._counters = {name: per_engine(self._counter_cls, name, text) for name, text in _COUNTERS.items()}
        self._seconds = per_engine(self._histogram_cls, "load_seconds", "The time of each load", buckets=_BUCKETS)

    def observe(self, transfer_stats_data: dict[str, Any], engine_idx: int = 0) -> None:
        for name, counter in self._counters.items():
            counter[engine_idx].inc(transfer_stats_data.get(name, 0))
        for seconds in transfer_stats_data.get("seconds", ()):
            self._seconds[engine_idx].observe(seconds)
