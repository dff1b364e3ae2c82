"""farbuf in vLLM. docs/vllm.md says how to select it."""

from ._connector import FarbufConnector

__all__ = ["FarbufConnector"]
