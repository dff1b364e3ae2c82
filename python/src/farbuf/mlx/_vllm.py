"""The requests that go to vLLM's HTTP server."""

from __future__ import annotations

import http.client
import json
import os
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Sequence
from typing import Any

from .._errors import FarbufError


class Vllm:
    def __init__(self, url: str) -> None:
        parts = urllib.parse.urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise FarbufError("CONFIG", f"{url!r} is not the address of a vLLM server", "Give it as http://HOST:PORT")
        self.url = url.rstrip("/").removesuffix("/v1")

    def tokenize(self, text: str, timeout: float) -> list[int]:
        return list(self._post("/tokenize", {"prompt": text, "add_special_tokens": False}, timeout)["tokens"])

    def prefill(self, tokens: Sequence[int], timeout: float, salt: str | None = None) -> Any:
        """Returns the reply's `kv_transfer_params`. A timeout closes the connection, so vLLM frees its blocks."""
        body = {
            "prompt": list(tokens),
            "max_tokens": 1,
            "cache_salt": salt,
            "kv_transfer_params": {"do_remote_decode": True},
        }
        return self._post("/v1/completions", body, timeout).get("kv_transfer_params")

    def _post(self, path: str, body: dict[str, Any], timeout: float) -> dict[str, Any]:
        headers = {"Content-Type": "application/json"}
        if key := os.environ.get("VLLM_API_KEY"):
            headers["Authorization"] = f"Bearer {key}"
        request = urllib.request.Request(self.url + path, json.dumps(body).encode(), headers)
        try:
            with urllib.request.urlopen(request, timeout=timeout) as reply:
                return dict(json.load(reply))
        except urllib.error.HTTPError as error:
            raise FarbufError("DENIED", f"vLLM answered {error.code}: {error.read(300)!r}", peer=self.url) from None
        except (OSError, http.client.HTTPException, ValueError) as error:
            raise FarbufError("PEER_LOST", f"vLLM did not answer ({error})", peer=self.url) from None
