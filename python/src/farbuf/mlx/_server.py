"""Runs mlx-lm's server with remote prefill. The server has no hook for that, so four of its classes are replaced."""

from __future__ import annotations

import argparse
import copy
import functools
import logging
import socket
import sys
import threading
from typing import Any

from mlx_lm import server

from .._errors import FarbufError
from ._cache import Pages, new_cache
from ._prefiller import Prefiller
from ._vllm import Unwanted

_log = logging.getLogger("farbuf")


class Provider(server.ModelProvider):
    """Creates the `Prefiller` on the generation thread, after that thread has loaded the model."""

    options: argparse.Namespace

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.started = threading.Event()
        self.failure: BaseException | None = None

    def load_default(self) -> None:
        try:
            unsupported = {
                "--adapter-path": self.cli_args.adapter_path,
                "--draft-model": self.cli_args.draft_model,
                "several ranks": self.is_distributed,
            }
            if used := [name for name, value in unsupported.items() if value]:
                raise FarbufError("CONFIG", f"--prefill does not work with {used[0]}")
            if not self.cli_args.model:
                raise FarbufError("CONFIG", "--prefill needs --model")
            super().load_default()
            self.prefilled_key = self.model_key
            self.prefiller = Prefiller(
                self.model, self.tokenizer, self.options.prefill, least_tokens=self.options.prefill_from
            )
        except Exception as error:
            self.failure = error
        self.started.set()


class PromptCache(server.LRUPromptCache):
    """Extends a prompt's locally cached prefix with KV cache pages that were fetched from vLLM."""

    provider: Provider

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.fetched: dict[tuple[int, ...], Pages] = {}
        self._lock = threading.RLock()  # needed because request threads call `count_cached`

    def count_cached(self, model: Any, tokens: list[int]) -> int:
        with self._lock:
            found = self._trie.search(model, tokens)
        if found.exact:
            return len(tokens)
        return int(max(len(found.shorter or ()), found.common_prefix if found.longer else 0))

    def fetch_nearest_cache(self, model: Any, tokens: list[int]) -> tuple[Any, list[int]]:
        with self._lock:
            cache, rest = super().fetch_nearest_cache(model, tokens)
        pages = self.fetched.pop(tuple(tokens), None) if model == self.provider.prefilled_key else None
        # The fetched `pages` continue a locally cached prefix. They are useless if that prefix has since been evicted.
        if pages is None or len(rest) <= 1 or len(tokens) - len(rest) < pages.first:
            return cache, rest
        cache = cache or new_cache(self.provider.model)
        self.provider.prefiller.fill(cache, pages, tokens)
        return cache, tokens[-1:]

    def insert_cache(self, *arguments: Any, **options: Any) -> None:
        with self._lock:
            super().insert_cache(*arguments, **options)

    def trim_to(self, **options: Any) -> None:
        with self._lock:
            super().trim_to(**options)


class Handler(server.APIHandler):
    """Lets `Generator` check whether the HTTP client of the current thread's request has disconnected."""

    current = threading.local()

    def handle_completion(self, *arguments: Any) -> None:
        self.current.has_left = self._has_left
        try:
            super().handle_completion(*arguments)
        except Unwanted:
            _log.info("a client left while vLLM had its prompt")

    def _has_left(self) -> bool:
        try:
            return not self.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except OSError as error:
            return not isinstance(error, BlockingIOError)


class Generator(server.ResponseGenerator):
    """Fetches KV caches from vLLM on each request's own thread, so that other requests keep generating."""

    def __init__(self, provider: Provider, cache: PromptCache) -> None:
        cache.provider = provider
        super().__init__(provider, cache)
        provider.started.wait()
        if provider.failure:
            self.stop_and_join()
            raise provider.failure

    def generate(self, request: Any, generation_args: Any, *more: Any, **options: Any) -> Any:
        provider, cache = self.model_provider, self.prompt_cache
        tokens = self._plain_tokens(request, generation_args)
        cached = cache.count_cached(provider.prefilled_key, tokens) if tokens else 0
        if pages := provider.prefiller.fetch(tokens, cached, Handler.current.has_left):
            cache.fetched[tuple(tokens)] = pages
        try:
            return super().generate(request, generation_args, *more, **options)
        except BaseException:
            cache.fetched.pop(tuple(tokens), None)
            raise

    def _plain_tokens(self, request: Any, arguments: Any) -> list[int]:
        """Returns the prompt's tokens if the request is text-only and for the model that vLLM runs. Otherwise []."""
        provider, wanted = self.model_provider, arguments.model
        tokenizer, is_loaded = provider.tokenizer, provider.model_key == provider.prefilled_key
        is_same_model = wanted.model in ("default_model", provider.cli_args.model)
        if not is_loaded or not is_same_model or wanted.adapter or wanted.draft != "default_model":
            return []
        try:
            tokens, *_, images = self._tokenize(tokenizer, copy.deepcopy(request), arguments)
        except Exception:  # the generation thread will hit the same error and report it to the client
            return []
        return [] if images else list(tokens)


def main() -> None:
    parser = argparse.ArgumentParser("python -m farbuf.mlx", add_help=False, allow_abbrev=False)
    parser.add_argument("--prefill", metavar="URL", help="a vLLM server that runs the same model, with FarbufConnector")
    parser.add_argument(
        "--prefill-from",
        metavar="TOKENS",
        type=int,
        help="prefill there when so many tokens are not cached here. By default, when that is faster",
    )
    Provider.options, sys.argv[1:] = parser.parse_known_args()
    if {"-h", "--help"} & set(sys.argv):
        print(parser.format_help())
    if Provider.options.prefill_from is not None and (
        Provider.options.prefill_from < 1 or not Provider.options.prefill
    ):
        parser.error("--prefill-from takes a positive number, and needs --prefill")
    if Provider.options.prefill:
        server.ModelProvider, server.LRUPromptCache, server.ResponseGenerator = Provider, PromptCache, Generator
        server._run_http_server = functools.partial(server._run_http_server, handler_class=Handler)
    try:
        server.main()
    except FarbufError as error:
        sys.exit(f"farbuf: {error}")
