"""Prefills a prompt on a vLLM server, and decodes it with mlx-lm. See docs/mlx.md."""

from ._arrays import as_array
from ._prefiller import Prefiller, prefill

__all__ = ["Prefiller", "as_array", "prefill"]
