from __future__ import annotations

import asyncio
import logging
import secrets
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import mlx.core as mx
import mlx.nn as nn
from mlx.nn.layers.quantized import QuantizedLinear
from mlx_lm.models.cache import KVCache

from .._errors import FarbufError
from .._kv import reading
from .._kv.ticket import Producers, digest_of, read_ticket
from .._node import Node
from .._node import open as open_node
from ._cache import Pages, new_cache, read_pages
from ._vllm import Vllm

_log = logging.getLogger("farbuf")

_PROBE = " ".join(f"Crate {n} of the café's {n * 37} teas left Kraków at {n}:15." for n in range(1, 4))
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 5.0, 120.0
_LEAST_PATIENCE_SECONDS = 30.0

# MLX's and vLLM's KV caches for `_PROBE` must have at least this cosine similarity. Quantized weights match less well.
_SAME, _SAME_IF_QUANTIZED = 0.99, 0.7


class Prefiller:
    """Prefills one MLX model's prompts on a vLLM server. Create it on the thread that runs the model.

    Creating it fails with the code CONFIG if the model's cache is not supported, or the server runs another model or
    tokenizer. If the server is unreachable, its model and tokenizer are checked when it first answers.

    least_tokens: use vLLM when at least this many tokens are not cached. By default, measured speeds decide.
    """

    def __init__(
        self, model: Any, tokenizer: Any, url: str, *, least_tokens: int | None = None, node: Node | None = None
    ) -> None:
        self._vllm, self._least_tokens = Vllm(url), least_tokens
        self._probe: list[int] = tokenizer.encode(_PROBE, add_special_tokens=False)
        is_quantized = any(isinstance(module, QuantizedLinear) for module in model.modules())
        self._least_cosine = _SAME_IF_QUANTIZED if is_quantized else _SAME
        for _ in range(2):  # the first run also compiles kernels
            started, cache = time.perf_counter(), new_cache(model)
            model(mx.array([self._probe]), cache=cache)
            self._expected = [layer.keys_and_values() for layer in cache]
            mx.eval(self._expected)
        self._local_seconds = (time.perf_counter() - started) / len(self._probe)
        self._key_size, self._dtype = cache[0].keys.shape[3], cache[0].keys.dtype
        self._remote_seconds = self._round_trip_seconds = 0.0
        self._node = node or open_node(private=True)
        self._checked_model: Any = None
        self._checking = threading.Lock()
        self._pause, self._retry_at, self._last_failure = 0.0, 0.0, ""
        try:
            self._check()
        except FarbufError as error:
            if error.code in ("CONFIG", "INVALID"):
                if node is None:
                    self._node.close()
                raise FarbufError("CONFIG", error.reason, error.fix, self._vllm.url) from None
            self._failed(error)

    def fetch(self, tokens: Sequence[int], cached: int, has_left: Callable[[], bool] | None = None) -> Pages | None:
        """Fetches the KV cache of `tokens[cached:]`, on any thread. Returns None if the caller should prefill locally.

        has_left: polled while vLLM works. If it returns true, the request is cancelled and `Unwanted` is raised.
        """
        if not self._pays(len(tokens) - 1 - cached) or time.monotonic() < self._retry_at:
            return None
        try:
            self._check()
            started = time.perf_counter()
            pages, model = self._pull(tokens, cached, has_left=has_left)
            if model != self._checked_model:
                self._checked_model = None
                raise FarbufError("CONFIG", "vLLM was restarted with another model or other options")
        except FarbufError as error:
            self._failed(error)
            return None
        seconds = max(time.perf_counter() - started - self._round_trip_seconds, 0) / (len(tokens) - cached)
        # Let the estimated time per token rise by at most 10%, since a slow request may have waited in vLLM's queue.
        self._remote_seconds = min(seconds, self._remote_seconds * 1.1)
        self._pause, self._last_failure = 0.0, ""
        return pages

    def fill(self, cache: Sequence[Any], pages: Pages, tokens: Sequence[int]) -> None:
        """Adds every token to `cache` but the last, which sampling needs as input. Call this on the model's thread."""
        pages.append_to(cache, len(tokens) - 1, self._key_size, self._dtype)

    def _pays(self, missing: int) -> bool:
        if missing <= 0 or self._least_tokens is not None:
            return missing > 0 and missing + 1 >= (self._least_tokens or 0)
        return missing * self._local_seconds > self._round_trip_seconds + missing * self._remote_seconds

    def _pull(
        self, tokens: Sequence[int], cached: int, salt: str | None = None, has_left: Callable[[], bool] | None = None
    ) -> tuple[Pages, Any]:
        started = time.perf_counter()
        # Wait for vLLM only about as long as a local prefill would take.
        patience = max(len(tokens) * self._local_seconds, _LEAST_PATIENCE_SECONDS)
        params = self._vllm.prefill(tokens, patience, salt, has_left)
        prefilled = time.perf_counter()
        leases = asyncio.run(reading.find_leases(self._node, read_ticket(params, Producers(None))))
        reading.check_request(leases, digest_of(tokens, [salt and {"salt": salt}]))
        try:
            pages = read_pages(self._node, leases, range(cached, len(tokens)))
        finally:
            for lease in leases:
                with suppress(FarbufError):  # if the release fails, the lease expires anyway
                    lease.release(timeout=reading.LOOKUP_SECONDS)
        _log.log(
            logging.DEBUG if salt else logging.INFO,
            "vLLM prefilled %d tokens in %.0f ms, and %d bytes came by %s in %.0f ms (%d on the wire)",
            len(tokens),
            (prefilled - started) * 1000,
            pages.receipt.bytes,
            pages.receipt.path.transport,
            (time.perf_counter() - prefilled) * 1000,
            pages.receipt.wire_bytes,
        )
        return pages, leases[0].meta["model"]

    def _check(self) -> None:
        """Checks that vLLM runs the same model, by comparing KV caches. Names differ once a model is converted."""
        with self._checking:
            if self._checked_model is not None:
                return
            if self._vllm.tokenize(_PROBE, _LEAST_PATIENCE_SECONDS) != self._probe:
                raise FarbufError("CONFIG", "vLLM has another tokenizer", "Serve the same model at both ends")
            times = []
            for tokens in (self._probe[:2], self._probe[:2], self._probe):  # the first run includes connecting
                started = time.perf_counter()
                pages, model = self._pull(tokens, 0, salt=secrets.token_hex(8))
                times.append(time.perf_counter() - started)
            if (cosine := self._similarity(pages)) < self._least_cosine:
                reason = f"vLLM's {model['name']} is another model: the two KV caches have a similarity of {cosine:.2f}"
                raise FarbufError("CONFIG", reason, "Serve the same model at both ends")
            self._round_trip_seconds, self._remote_seconds = times[1], max(times[2] - times[1], 1e-4) / len(self._probe)
            self._checked_model = model

    def _similarity(self, pages: Pages) -> float:
        keys, values = self._expected[0]
        shape = (len(self._expected), keys.shape[1], (keys.shape[3] + values.shape[3]) * pages.array.itemsize)
        if shape != (len(pages.array), pages.geometry.heads, pages.geometry.entry_bytes):
            return 0.0
        cache = [KVCache() for _ in self._expected]
        pages.append_to(cache, len(self._probe), self._key_size, mx.float32)
        cosines = []
        for layer, expected in zip(cache, self._expected, strict=True):
            pairs = zip(layer.keys_and_values(), expected, strict=True)
            cosines.append([nn.losses.cosine_similarity_loss(a, b.astype(mx.float32), axis=3).mean() for a, b in pairs])
        return float(mx.nan_to_num(mx.array(cosines).mean(0).min()))

    def _failed(self, error: FarbufError) -> None:
        if error.code != self._last_failure:
            _log.warning("prompts are prefilled on this machine for now: %s", error)
        self._pause = min(2 * self._pause or _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
        self._retry_at, self._last_failure = time.monotonic() + self._pause, error.code


_prefillers: dict[tuple[int, str], Prefiller] = {}


def prefill(
    model: Any, tokenizer: Any, prompt: str | Sequence[int], url: str, cache: list[Any] | None = None
) -> tuple[list[Any], list[int]]:
    """Returns `(cache, uncached_tokens)`, for `mlx_lm.generate(model, tokenizer, uncached_tokens, prompt_cache=cache)`.

    A given `cache` must contain a prefix of the prompt. If vLLM fails, this logs a warning and returns all uncached
    tokens, for the local model to prefill.
    """
    if (key := (id(model), url)) not in _prefillers:
        _prefillers[key] = Prefiller(model, tokenizer, url, least_tokens=1)
        weakref.finalize(model, lambda: _prefillers.pop(key)._node.close())
    prefiller = _prefillers[key]
    if isinstance(prompt, str):  # like mlx_lm.generate, add no BOS token if the prompt already starts with one
        has_first = tokenizer.bos_token is not None and prompt.startswith(tokenizer.bos_token)
        prompt = tokenizer.encode(prompt, add_special_tokens=not has_first)
    tokens = list(prompt)
    cache = new_cache(model) if cache is None else cache
    if pages := prefiller.fetch(tokens, cache[0].offset):
        prefiller.fill(cache, pages, tokens)
    return cache, tokens[cache[0].offset :]
