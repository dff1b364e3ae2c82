"""The requests that go to vLLM's HTTP server."""

from __future__ import annotations

import errno
import http.client
import json
import os
import select
import sys
import time
import urllib.parse
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from .._errors import FarbufError

_LOOK_SECONDS = 0.1


class Unwanted(BaseException):
    """Raised when the HTTP client disconnects. If it were an Exception, mlx-lm would try to send an error reply."""


class Vllm:
    def __init__(self, url: str) -> None:
        parts = urllib.parse.urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise FarbufError("CONFIG", f"{url!r} is not the address of a vLLM server", "Give it as http://HOST:PORT")
        self.url = url.rstrip("/").removesuffix("/v1")
        self._parts = urllib.parse.urlsplit(self.url)

    def tokenize(self, text: str, timeout: float) -> list[int]:
        return list(self._post("/tokenize", {"prompt": text, "add_special_tokens": False}, timeout)["tokens"])

    def prefill(
        self, tokens: Sequence[int], timeout: float, salt: str | None, has_left: Callable[[], bool] | None
    ) -> Any:
        """Asks vLLM to prefill `tokens`, and returns the `kv_transfer_params` of its reply.

        A timeout closes the connection, so that vLLM frees the request's blocks.
        """
        body = {
            "prompt": list(tokens),
            "max_tokens": 1,
            "cache_salt": salt,
            "kv_transfer_params": {"do_remote_decode": True},
        }
        return self._post("/v1/completions", body, timeout, has_left).get("kv_transfer_params")

    def _post(
        self, path: str, body: dict[str, Any], timeout: float, has_left: Callable[[], bool] | None = None
    ) -> dict[str, Any]:
        headers = {"Content-Type": "application/json"}
        if key := os.environ.get("VLLM_API_KEY"):
            headers["Authorization"] = f"Bearer {key}"
        kind = http.client.HTTPSConnection if self._parts.scheme == "https" else http.client.HTTPConnection
        deadline = time.monotonic() + timeout
        try:
            with closing(kind(self._parts.netloc, timeout=timeout)) as connection:
                connection.request("POST", self._parts.path + path, json.dumps(body).encode(), headers)
                answered = select.poll()
                answered.register(connection.sock, select.POLLIN)
                while has_left and not answered.poll(1000 * _LOOK_SECONDS):
                    if has_left():
                        raise Unwanted
                    if time.monotonic() > deadline:
                        raise TimeoutError("timed out")
                reply = connection.getresponse()
                if reply.status != http.HTTPStatus.OK:
                    raise FarbufError("DENIED", f"vLLM answered {reply.status}: {reply.read(300)!r}", peer=self.url)
                return dict(json.load(reply))
        except (OSError, http.client.HTTPException, ValueError) as error:
            is_blocked = sys.platform == "darwin" and getattr(error, "errno", None) == errno.EHOSTUNREACH
            fix = "Allow this program under System Settings, Privacy & Security, Local Network" if is_blocked else None
            raise FarbufError("PEER_LOST", f"vLLM did not answer ({error})", fix, self.url) from None
