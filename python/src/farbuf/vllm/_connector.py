"""Implements vLLM's KV connector interface by delegating to `_scheduler.py` and `_worker.py`."""

from __future__ import annotations

import logging
from typing import Any, cast

from vllm.config.kv_transfer import KVCacheAccess
from vllm.distributed.kv_transfer.kv_connector.utils import get_current_attn_backend
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorRole,
    KVConnectorTransferResults,
    SupportsHMA,
)
from vllm.distributed.parallel_state import get_tensor_model_parallel_rank

from .._kv.pool import Blocks
from . import _model
from ._metrics import PrometheusMetrics, Stats
from ._options import Options
from ._orders import Handshake, Orders
from ._scheduler import Decodes, Prefills
from ._worker import Worker


def log_through_vllm() -> None:
    ours, theirs = logging.getLogger("farbuf"), logging.getLogger("vllm")
    if not ours.handlers:
        ours.handlers, ours.propagate = list(theirs.handlers), theirs.propagate
        ours.setLevel(theirs.level)


class FarbufConnector(KVConnectorBase_V1, SupportsHMA):
    """The prefill server shares a request's KV blocks as a lease. The decode server reads the blocks that it lacks."""

    def __init__(self, vllm_config: Any, role: KVConnectorRole, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        log_through_vllm()
        self._options = Options(self._kv_transfer_config.kv_connector_extra_config)
        _model.check_supported(vllm_config, kv_cache_config)
        self._worker: Worker | None = None
        if role == KVConnectorRole.SCHEDULER:
            _model.warn_of_untested_version()
            self._orders = Orders()
            self._prefills = Prefills([group.block_size for group in kv_cache_config.kv_cache_groups])
            self._decodes = Decodes(self._options.producers)

    @classmethod
    def kv_cache_access(cls, kv_transfer_config: Any) -> KVCacheAccess:
        return KVCacheAccess.LEGACY_IPC  # so that a decode server on the same host can map the KV cache

    @property
    def supports_transfer_polling(self) -> bool:
        return True

    @classmethod
    def build_kv_connector_stats(cls, data: dict[str, Any] | None = None) -> Stats:
        return Stats(data or {})

    @classmethod
    def build_prom_metrics(cls, *arguments: Any) -> PrometheusMetrics:
        return PrometheusMetrics(*arguments)

    # The scheduler's hooks

    def set_xfer_handshake_metadata(self, metadata: dict[int, Handshake]) -> None:
        self._prefills.nodes = tuple(metadata[rank].url for rank in sorted(metadata))

    def on_new_request(self, request: Any) -> None:
        if self._kv_transfer_config.is_kv_producer:
            self._prefills.add(request)
        if self._kv_transfer_config.is_kv_consumer:
            self._decodes.add(request, self._orders)

    def may_load_async(self, request: Any) -> bool:
        return self._decodes.is_waiting(request)

    def get_num_new_matched_tokens(self, request: Any, num_computed_tokens: int) -> tuple[int, bool]:
        tokens = self._decodes.tokens_to_load(request, num_computed_tokens)
        return tokens, tokens > 0

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        self._decodes.allocated(request, blocks, num_external_tokens, self._orders)

    def build_connector_meta(self, scheduler_output: Any) -> Orders:
        orders, self._orders = self._orders, Orders()
        self._prefills.offer_early(scheduler_output, self._kv_cache_manager, orders)
        return orders

    def has_pending_push_work(self) -> bool:
        return not self._orders.is_empty()  # keeps an idle vLLM stepping until `_orders` reaches its workers

    def update_connector_output(self, connector_output: Any) -> None:
        self._decodes.loaded(connector_output.finished_recving or (), self._orders)

    def request_finished_all_groups(self, request: Any, block_ids: Blocks) -> tuple[bool, dict[str, Any] | None]:
        self._decodes.finish(request, self._orders)
        ticket = self._prefills.finish(request, block_ids, self._orders)
        return ticket is not None, ticket.params() if ticket else None

    def request_finished(self, request: Any, block_ids: list[int]) -> tuple[bool, dict[str, Any] | None]:
        return self.request_finished_all_groups(request, [block_ids])

    # The worker's hooks

    def register_kv_caches(self, kv_caches: dict[str, Any]) -> None:
        config, rank = self._vllm_config, get_tensor_model_parallel_rank()
        ranks = config.parallel_config.tensor_parallel_size
        if self._worker is None:
            worker = config.parallel_config.data_parallel_index * ranks + rank
            node = self._options.open(worker, self._kv_transfer_config.is_kv_producer)
            model = _model.describe_model(config, get_current_attn_backend(config).get_name())
            self._worker = Worker(node, model, rank, ranks, self._options.lease_seconds)
        self._caches = kv_caches
        self._specs = _model.layer_specs(self._kv_cache_config, ranks, config.model_config.get_total_num_kv_heads())
        self.unregister_kv_caches()
        self.restore_kv_caches()

    def unregister_kv_caches(self) -> None:
        if self._worker:
            self._worker.unwrap()

    def restore_kv_caches(self) -> None:
        if self._worker:
            self._worker.wrap(self._caches, self._specs)

    def get_handshake_metadata(self) -> Handshake | None:
        return Handshake(self._worker.node.url) if self._worker else None

    def bind_connector_metadata(self, connector_metadata: Orders) -> None:
        super().bind_connector_metadata(connector_metadata)
        cast(Worker, self._worker).before_forward(connector_metadata)

    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None:
        cast(Worker, self._worker).start_loads(self._get_connector_metadata())

    def wait_for_layer_load(self, layer_name: str) -> None:
        """Nothing to wait for: a request is scheduled only after all its layers have loaded."""

    def save_kv_layer(self, layer_name: str, kv_layer: Any, attn_metadata: Any, **kwargs: Any) -> None:
        """Nothing to save: the decode server reads directly from the prefill server's KV cache."""

    def wait_for_save(self) -> None:
        """Nothing to save: the decode server reads directly from the prefill server's KV cache."""

    def get_transfer_results(self, finished_req_ids: set[str]) -> KVConnectorTransferResults:
        return cast(Worker, self._worker).take_results()

    def get_kv_connector_stats(self) -> Stats | None:
        return self._worker.take_stats() if self._worker else None

    def shutdown(self) -> None:
        if self._worker:
            self._worker.node.close()
