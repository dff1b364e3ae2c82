"""Loads KV caches into one rank of a decode server. Uses a background thread, so inference never waits for a peer."""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from .._errors import FarbufError
from .._node import Node
from .._receipts import Receipt
from .._remote import Remote
from . import reading
from .pool import Blocks, Pool
from .ticket import Ticket

_log = logging.getLogger("farbuf")

_CALLS_AT_ONCE = 32


class Load(NamedTuple):
    request: str
    blocks: Blocks
    tokens: range


class Loaded(NamedTuple):
    request: str
    receipt: Receipt | None
    """None if the load failed or was cancelled. In either case no more bytes will be written to its blocks."""
    seconds: float = 0.0


class _Claim:
    """Tracks one request's leases, from the request's arrival until they are released."""

    def __init__(self, finding: asyncio.Task[list[Remote]], digest: str) -> None:
        self.finding, self.digest = finding, digest
        self.renewing: asyncio.Task[None] | None = None
        self.loading: asyncio.Task[Receipt] | None = None


class Consumer:
    """Loads KV caches for one rank. Its methods never block. Rank 0 renews and releases the leases for all ranks."""

    def __init__(self, node: Node, model: dict[str, Any], rank: int, on_loaded: Callable[[Loaded], None]) -> None:
        self.pool: Pool | None = None
        self._node, self._model, self._rank, self._on_loaded = node, model, rank, on_loaded
        self._claims: dict[str, _Claim] = {}
        self._releasing: set[asyncio.Task[None]] = set()
        self._logged_paths: set[tuple[str, str]] = set()
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(_CALLS_AT_ONCE, "farbuf-call"))
        threading.Thread(target=self._loop.run_forever, name="farbuf-loads", daemon=True).start()

    def claim(self, request: str, ticket: Ticket | FarbufError, digest: str) -> None:
        """Looks up the request's leases and keeps renewing them. If `ticket` is an error, the later load fails."""
        self._loop.call_soon_threadsafe(self._claim, request, ticket, digest)

    def load(self, load: Load) -> None:
        """Starts reading a request's KV cache. `on_loaded` is called once with the result."""
        self._loop.call_soon_threadsafe(self._start_load, load)

    def cancel(self, request: str) -> None:
        self._loop.call_soon_threadsafe(self._cancel, request)

    def release(self, request: str, is_refused: bool = False) -> None:
        """Releases the request's leases. Call it once all ranks are done.

        Leases that do not match the request's prompt are left alone. That check is skipped if vLLM refused the request.
        """
        self._loop.call_soon_threadsafe(self._release, request, is_refused)

    def _claim(self, request: str, ticket: Ticket | FarbufError, digest: str) -> None:
        async def find() -> list[Remote]:
            if isinstance(ticket, FarbufError):
                raise ticket
            return await reading.find_leases(self._node, ticket)

        claim = self._claims[request] = _Claim(self._loop.create_task(find()), digest)
        claim.renewing = self._loop.create_task(self._renew(claim))

    async def _renew(self, claim: _Claim) -> None:
        with suppress(FarbufError):  # `_read` meets the same error and reports it
            leases = await asyncio.shield(claim.finding)
            reading.check_request(leases, claim.digest)
            # Renew early the first time: part of the ttl has passed while the request travelled to this server.
            pause = min(leases[0].meta["seconds"] / 4, 1.0)
            while self._rank == 0:
                await asyncio.sleep(pause)
                await self._ask_each(leases, Remote.renew)
                pause = leases[0].meta["seconds"] / 4

    def _start_load(self, load: Load) -> None:
        def report(task: asyncio.Task[Receipt]) -> None:
            error = None if task.cancelled() else task.exception()
            if isinstance(error, FarbufError) and error.code == "FENCE_FAILED":
                _log.error("request %r keeps its blocks, since bytes may still land in them: %s", load.request, error)
                return
            if error:
                _log.warning("cannot load the KV cache of request %r: %s", load.request, error)
            receipt = None if error or task.cancelled() else task.result()
            self._on_loaded(Loaded(load.request, receipt, time.perf_counter() - started))

        started, claim = time.perf_counter(), self._claims[load.request]
        claim.loading = self._loop.create_task(self._read(claim, load))
        claim.loading.add_done_callback(report)

    async def _read(self, claim: _Claim, load: Load) -> Receipt:
        leases = await asyncio.shield(claim.finding)
        reading.check_request(leases, claim.digest)
        reading.check_model(leases, self._model)
        if self.pool is None:
            raise FarbufError("STALE", "the KV cache is asleep")
        sources, destinations = reading.pieces_to_read(leases, self.pool.parts, load.blocks, load.tokens, self._rank)
        # No need to wait for the CUDA stream: the scheduler loads only into blocks that no queued kernel uses.
        receipt = await self._node.start_copy(sources, destinations, stream=False)
        self._log_path(leases[0].peer, receipt)
        return receipt

    def _cancel(self, request: str) -> None:
        if (claim := self._claims.get(request)) and claim.loading:
            claim.loading.cancel()

    def _release(self, request: str, is_refused: bool) -> None:
        async def release() -> None:
            with suppress(FarbufError):  # if the release fails, the lease expires anyway
                leases = await claim.finding
                if not is_refused:
                    reading.check_request(leases, claim.digest)  # raises rather than release another request's lease
                if self._rank == 0:
                    await self._ask_each(leases, Remote.release)

        claim = self._claims.pop(request)
        if claim.renewing:
            claim.renewing.cancel()
        task = self._loop.create_task(release())
        self._releasing.add(task)
        task.add_done_callback(self._releasing.discard)

    async def _ask_each(self, leases: list[Remote], call: Callable[..., None]) -> None:
        calls = [asyncio.to_thread(call, lease, timeout=reading.LOOKUP_SECONDS) for lease in leases]
        await asyncio.gather(*calls, return_exceptions=True)

    def _log_path(self, peer: str, receipt: Receipt) -> None:
        transport, _, _, rejected = receipt.path
        if (peer, transport) not in self._logged_paths:
            self._logged_paths.add((peer, transport))
            reasons = "".join(f". Not {each.transport}: {each.reason} ({each.fix})" for each in rejected)
            _log.info("KV caches come from %s by %s%s", peer, transport, reasons)
