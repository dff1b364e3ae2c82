"""The part of the connector that runs in vLLM's scheduler. It tracks requests and fills `Orders` for the workers."""

from __future__ import annotations

import secrets
from collections.abc import Iterable
from typing import Any

from vllm.v1.request import RequestStatus

from .._errors import FarbufError
from .._kv.consumer import Load
from .._kv.pool import Blocks
from .._kv.producer import Offer
from .._kv.ticket import Producers, Ticket, read_ticket
from ._model import digest_of_request
from ._orders import Orders

_REFUSED_PROMPT = [0]  # the placeholder prompt of a request that vLLM refused, and passes to us only for cleanup


def _asks_for(request: Any, flag: str) -> bool:
    return isinstance(params := request.kv_transfer_params, dict) and params.get(flag) is True


class Prefills:
    """Tracks the requests that this server prefills for a remote decoder."""

    def __init__(self, block_sizes: list[int]) -> None:
        self.nodes: tuple[str, ...] = ()
        self._block_sizes = block_sizes
        self._sequence = 0
        self._running: dict[str, Any] = {}
        self._offered: dict[str, Offer] = {}

    def add(self, request: Any) -> None:
        if _asks_for(request, "do_remote_decode"):
            self._running[request.request_id] = request

    def offer_early(self, step: Any, manager: Any, orders: Orders) -> None:
        """Leases a prompt's blocks in its last prefill step, so that the lease exists before the reply is sent.

        No decoder knows the lease's name until `finish`, so until then vLLM can safely preempt the request and reuse
        the blocks.
        """
        for request_id, count in step.num_scheduled_tokens.items():
            request = self._running.get(request_id)
            if not request or request_id in self._offered or request.max_tokens != 1:
                continue
            if request.num_computed_tokens + count >= request.num_prompt_tokens:
                self._offered[request_id] = self._offer(request, manager.get_block_ids(request_id), orders)

    def finish(self, request: Any, blocks: Blocks, orders: Orders) -> Ticket | None:
        """If the prefill completed, returns where to find its leases. vLLM keeps the blocks until the leases end."""
        offer = self._offered.pop(request.request_id, None)
        is_complete = (
            self._running.pop(request.request_id, None) is not None
            and request.status in (RequestStatus.FINISHED_LENGTH_CAPPED, RequestStatus.FINISHED_STOPPED)
            and request.num_computed_tokens >= request.num_prompt_tokens
        )
        if offer and not (is_complete and offer.blocks == self._prompt_blocks(request, blocks)):
            orders.revokes.append(offer.lease)
            offer = None
        if not is_complete:
            return None
        offer = offer or self._offer(request, blocks, orders)
        orders.holds[offer.lease] = request.request_id
        return Ticket(self.nodes, offer.lease, offer.sequence)

    def _offer(self, request: Any, blocks: Blocks, orders: Orders) -> Offer:
        self._sequence += 1
        offer = Offer(
            secrets.token_hex(16), self._sequence, self._prompt_blocks(request, blocks), digest_of_request(request)
        )
        orders.offers.append(offer)
        return offer

    def _prompt_blocks(self, request: Any, blocks: Blocks) -> Blocks:
        return [
            list(ids[: -(-request.num_prompt_tokens // size)])
            for ids, size in zip(blocks, self._block_sizes, strict=True)
        ]


class Decodes:
    """Tracks the requests whose KV cache is remote. Their leases are renewed until every rank has finished reading."""

    def __init__(self, producers: Producers) -> None:
        self._producers = producers
        self._waiting: dict[str, int] = {}
        """For each request that has no blocks yet, how many of its tokens are in the local prefix cache."""
        self._loading: set[str] = set()

    def add(self, request: Any, orders: Orders) -> None:
        if not _asks_for(request, "do_remote_prefill"):
            return
        ticket: Ticket | FarbufError
        try:
            ticket = read_ticket(request.kv_transfer_params, self._producers)
        except FarbufError as error:
            ticket = error
        self._waiting[request.request_id] = 0
        orders.claims.append((request.request_id, ticket, digest_of_request(request)))

    def is_waiting(self, request: Any) -> bool:
        return request.request_id in self._waiting

    def tokens_to_load(self, request: Any, local_tokens: int) -> int:
        if not self.is_waiting(request):
            return 0
        self._waiting[request.request_id] = local_tokens
        return max(int(request.num_prompt_tokens) - local_tokens, 0)

    def allocated(self, request: Any, blocks: Any, tokens: int, orders: Orders) -> None:
        """Has the workers read the remote KV cache, but only the first time that the request gets blocks.

        After a preemption or a failed read, vLLM prefills the request locally.
        """
        if (first := self._waiting.pop(request.request_id, None)) is None:
            return
        request.kv_transfer_params["do_remote_prefill"] = False
        if tokens > 0:
            self._loading.add(request.request_id)
            orders.loads.append(Load(request.request_id, blocks.get_block_ids(), range(first, first + tokens)))
        else:
            orders.releases.append((request.request_id, False))

    def loaded(self, requests: Iterable[str], orders: Orders) -> None:
        for request in self._loading.intersection(requests):
            self._loading.remove(request)
            orders.releases.append((request, False))

    def finish(self, request: Any, orders: Orders) -> None:
        if self._waiting.pop(request.request_id, None) is not None:
            orders.releases.append((request.request_id, request.prompt_token_ids == _REFUSED_PROMPT))
        elif request.request_id in self._loading:
            orders.cancels.append(request.request_id)
