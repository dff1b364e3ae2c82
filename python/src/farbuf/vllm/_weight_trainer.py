"""The part of the weight transfer backend that runs in the trainer."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass, field
from typing import Any, ClassVar

from vllm.distributed.weight_transfer.base import TrainerInitInfo, TrainerWeightTransferEngine

from .._errors import FarbufError
from .._events import Notification, PeerLost
from .._node import Node
from .._wire import given
from ._options import open_reachable

_NAME = "weights"


@dataclass
class FarbufTrainerInitInfo(TrainerInitInfo):
    """docs/vllm.md describes the fields."""

    backend: ClassVar[str] = "farbuf"

    settings: dict[str, Any] = field(default_factory=dict)
    memory: str | None = None
    worker_memory: str = "host"
    transport: str | None = None
    check_model: bool = True
    timeout: float = 300


class FarbufTrainerEngine(TrainerWeightTransferEngine):
    """Call `prepare()` while the servers run, and `send_weights()` once they are paused. Every rank calls both."""

    init_info_cls = FarbufTrainerInitInfo

    def __init__(self, info: FarbufTrainerInitInfo, client: Any, source: Any) -> None:
        super().__init__(client=client, source=source, is_sender=info.is_sender, rank=info.rank)
        if source is None or not source.implements_iter_full() or len(source.owned_names(0)) < len(source.metadata):
            raise FarbufError("INVALID", "the source must give rank 0 every tensor in full, as ModuleSource does")
        self._info = info
        self._node = open_reachable(info.settings, "the trainer's settings") if self.is_sender else None
        self._prepared: int | None = None

    @classmethod
    def trainer_init(cls, init_info: FarbufTrainerInitInfo, *, client: Any, source: Any = None) -> FarbufTrainerEngine:
        engine = cls(init_info, client, source)
        try:
            if engine._node:
                engine._tell_workers(engine._node)
        except BaseException:
            engine.shutdown()
            raise
        return engine

    def prepare(self) -> None:
        """Publishes the weights, and waits until every worker has received and checked them. None loads them yet."""
        self._prepared = None
        if not self._node:
            for _ in self.source.iter_full():  # iterating may run a collective, which every rank must join
                pass
            self._prepared = 0
            return
        tensors = {name: tensor.detach().contiguous() for name, tensor in self.source.iter_full()}
        version = self._node.publish(_NAME, tensors, memory=self._info.memory).number
        del tensors
        self._tell_workers(self._node, version=version)
        self._wait_for_workers(self._node, version)
        self._tell_workers(self._node, version=version, wait=True)
        self._prepared = version

    def send_weights(self) -> None:
        """Makes the servers load the weights that `prepare()` sent. Calls `prepare()` first if necessary."""
        if self._prepared is None:
            self.prepare()
        version, self._prepared = self._prepared, None
        if self.is_sender:
            self.client.start_weight_update()
            self.client.update_weights({"version": version})
            self.client.finish_weight_update()

    def shutdown(self) -> None:
        if self._node:
            self._node.close()

    def _tell_workers(self, node: Node, **orders: Any) -> None:
        info = self._info
        options = given(memory=info.worker_memory, transport=info.transport, check_model=info.check_model)
        url = f"{node.url}/{_NAME}"
        self.client.init_weight_transfer_engine(
            {"url": url, "report": True, "timeout": info.timeout} | options | orders
        )

    def _wait_for_workers(self, node: Node, version: int) -> None:
        """Waits until all workers have the version. The workers are known from their earlier "fetching" reports."""
        deadline = time.monotonic() + self._info.timeout
        fetching: set[str] = set()
        while event := node.next_event(max(deadline - time.monotonic(), 0) if fetching else 0):
            if isinstance(event, PeerLost) and event.peer in fetching:
                raise event.error
            if not isinstance(event, Notification) or (report := json.loads(event.data))["version"] != version:
                continue
            if report["state"] == "failed":
                raise FarbufError(report["code"], f"the worker {event.peer} failed: {report['reason']}")
            (fetching.add if report["state"] == "fetching" else fetching.discard)(event.peer)
        if fetching:
            late = ", ".join(sorted(fetching))
            raise FarbufError("TIMEOUT", f"version {version} did not reach {late} within {self._info.timeout:g} s")
