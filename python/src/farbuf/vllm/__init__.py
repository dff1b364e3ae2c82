"""farbuf's KV connector and weight transfer backend for vLLM. See docs/vllm.md."""

from .._vllm_plugin import register
from ._connector import FarbufConnector
from ._weight_trainer import FarbufTrainerEngine, FarbufTrainerInitInfo

register()  # vLLM does not load its plugins in a trainer's process

__all__ = ["FarbufConnector", "FarbufTrainerEngine", "FarbufTrainerInitInfo"]
