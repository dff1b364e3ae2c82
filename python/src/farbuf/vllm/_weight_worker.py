"""The weight transfer backend in each of vLLM's workers.

`init_transfer_engine` starts a fetch while the server runs. The weights change only in `finish_weight_update`, after
all ranks agree that they have received the version.
"""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
from vllm.config import set_current_vllm_config
from vllm.distributed import get_pcp_group, get_pp_group, get_tp_group
from vllm.distributed.weight_transfer.base import (
    WeightTransferEngine,
    WeightTransferInitInfo,
    WeightTransferUpdateInfo,
)
from vllm.model_executor.model_loader.reload import finish_reload, start_reload

from .._errors import FarbufError
from .._node import open as open_node
from .._versions import Update
from ._options import own_address
from ._rehearsal import rehearse

_log = logging.getLogger("farbuf")

T = TypeVar("T")


@dataclass
class InitInfo(WeightTransferInitInfo):
    """docs/vllm.md describes the fields."""

    url: str
    version: int | None = None
    wait: bool = False
    report: bool = False
    check_model: bool = True
    timeout: float = 300
    memory: str = "host"
    transport: str | None = None


@dataclass
class UpdateInfo(WeightTransferUpdateInfo):
    version: int


class _Subscription:
    """Holds a node that follows one URL, and the fetched version that the model has not loaded yet."""

    def __init__(self, info: InitInfo) -> None:
        self.info = info
        self._node = open_node(private=True, listen=own_address())
        try:
            self._follower = self._node.follow(info.url, memory=info.memory, transport=info.transport)
        except BaseException:
            self._node.close()
            raise
        self._thread = ThreadPoolExecutor(1, "farbuf-weights")
        self._fetch: tuple[int, Future[Update]] | None = None
        self._latest: Update | None = None

    def start(self, version: int) -> Future[Update]:
        if type(version) is not int or version < 1:
            raise FarbufError("INVALID", f"a version is a number from 1 on, not {version!r}")
        if self._fetch is None or self._fetch[0] != version:
            self._report(version, "fetching")
            self._fetch = version, self._thread.submit(self._receive, version)
        return self._fetch[1]

    def result(self, version: int) -> Update:
        try:
            return self.start(version).result()
        except FarbufError:
            self._fetch = None
            raise

    def forget(self) -> None:
        """Discards the fetched version, which could be stale because a restarted trainer reuses version numbers."""
        self._fetch = self._latest = None

    def close(self) -> None:
        self._node.close()
        self._thread.shutdown()

    def _receive(self, version: int) -> Update:
        deadline = time.monotonic() + self.info.timeout
        try:
            while (update := self._latest) is None or update.version < version:
                self._latest = None  # `next` invalidates the previous update, even when it fails
                self._latest = self._follower.next(max(deadline - time.monotonic(), 0))
                if self._latest is None:
                    raise FarbufError("TIMEOUT", f"version {version} did not come within {self.info.timeout:g} s")
            if update.version != version:
                raise FarbufError("STALE", f"version {version} was replaced by version {update.version}")
        except FarbufError as error:
            self._report(version, "failed", code=error.code, reason=str(error))
            raise
        self._report(version, "ready")
        return update

    def _report(self, version: int, state: str, **details: str) -> None:
        if self.info.report:
            # An unreachable trainer is noticed anyway: either the fetch fails, or the trainer times out.
            with suppress(FarbufError):
                self._node.notify(self.info.url, json.dumps({"version": version, "state": state, **details}))


class FarbufWeightTransferEngine(WeightTransferEngine):
    init_info_cls = InitInfo
    update_info_cls = UpdateInfo
    supports_draft_weight_update = False

    _subscription: _Subscription | None = None
    _requested: dict[str, Any] | None = None
    _rehearsed: object = None
    """The names, shapes and dtypes of the last update that `rehearse` found to fit the model."""

    def parse_init_info(self, init_dict: dict[str, Any]) -> dict[str, Any]:
        """Defers parsing to `_on_all_ranks`, where a malformed request fails on every rank together."""
        return init_dict

    parse_update_info = parse_init_info

    def init_transfer_engine(self, init_info: dict[str, Any]) -> None:
        self._on_all_ranks(lambda: self._subscribe(InitInfo(**init_info)))

    def start_weight_update(self) -> None:
        self._requested = None

    def receive_weights(self, update_info: dict[str, Any]) -> None:
        """Only stores the request. If this method raised, vLLM would end the update on this rank but not the others."""
        self._requested = update_info

    def finish_weight_update(self) -> None:
        requested, self._requested = self._requested, None
        if requested is not None:
            update = self._on_all_ranks(lambda: self._checked(UpdateInfo(**requested).version))
            if update:
                self._on_all_ranks(lambda: self._load(update))

    def shutdown(self) -> None:
        subscription, self._subscription = self._subscription, None
        if subscription:
            subscription.close()

    def _on_all_ranks(self, work: Callable[[], T]) -> T | None:
        """Runs `work` on this rank. If it fails on any rank, this call fails on every rank, normally by raising.

        With vLLM's multiprocess executor, only the last rank raises, and the others return None. That executor stops
        reading replies at the first exception. It would take unread replies as answers to its next call, and crash.
        """
        result, reasons = None, []
        try:
            with set_current_vllm_config(self.vllm_config):
                result = work()
        except Exception as error:
            _log.exception("a weight update failed")
            reasons = [str(error) if isinstance(error, FarbufError) else repr(error)]
        groups = [group for group in (get_tp_group(), get_pcp_group(), get_pp_group()) if group.world_size > 1]
        for group in groups:
            gathered: list[Any] = [None] * group.world_size
            torch.distributed.all_gather_object(gathered, reasons[:1], group.cpu_group)
            reasons = [reason for part in gathered for reason in part]
        if not reasons:
            return result
        if self.parallel_config.distributed_executor_backend != "mp" or all(group.is_last_rank for group in groups):
            raise RuntimeError(reasons[0])
        return None

    def _subscribe(self, info: InitInfo) -> None:
        def source(info: InitInfo) -> tuple[object, ...]:
            return info.url, info.memory, info.transport

        if self._subscription is None or source(self._subscription.info) != source(info):
            self.shutdown()
            self._subscription = _Subscription(info)
        self._subscription.info = info
        if info.version is None:
            self._subscription.forget()
        elif info.wait:
            self._checked(info.version)
        else:
            self._subscription.start(info.version)

    def _checked(self, version: int) -> Update:
        """Waits until the version has been received, and checks that it fits the model."""
        if self._subscription is None:
            raise FarbufError("INVALID", "no trainer is followed", "Post /init_weight_transfer_engine first")
        update = self._subscription.result(version)
        if self._subscription.info.check_model and update.tensors != self._rehearsed:
            rehearse(self.model, self._tensors_of(update, with_values=False))
            self._rehearsed = update.tensors
        return update

    def _load(self, update: Update) -> None:
        cast(_Subscription, self._subscription).forget()
        start_reload(self.model)
        self.model.load_weights(self._tensors_of(update, with_values=True))
        finish_reload(self.model, self.model_config, self.device)

    def _tensors_of(self, update: Update, with_values: bool) -> Iterator[tuple[str, Any]]:
        """Yields the update's tensors one at a time, so that the device needs free memory only for the largest."""
        for name, facts in update.tensors.items():
            dtype = getattr(torch, facts.get("dtype", ""), None)
            if not isinstance(dtype, torch.dtype) or "shape" not in facts:
                raise FarbufError("INVALID", f"{name} was published without a shape, or a dtype that PyTorch has")
            tensor = torch.empty(facts.shape, dtype=dtype, device=self.device)
            if tensor.nbytes != facts.size:
                raise FarbufError("INVALID", f"{name} has {facts.size} bytes, which its shape and dtype do not")
            if with_values:
                update.read(name, tensor)
            yield name, tensor
