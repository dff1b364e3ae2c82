"""vLLM prefills a prompt, and mlx-lm decodes it. docs/mlx.md says how."""

from ._prefiller import Prefiller, prefill

__all__ = ["Prefiller", "prefill"]
