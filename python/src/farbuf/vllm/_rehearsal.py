"""Dry-runs a weight update, to check that it would replace all of a model's weights.

vLLM has no rollback, and notices a missing or misshapen tensor only after it has loaded the earlier tensors.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from vllm.model_executor.model_loader.reload.layerwise import get_layerwise_info

from .._errors import FarbufError

_log = logging.getLogger("farbuf")

_MISSING_SHOWN = 8


def _storage_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class _CountedWrites(TorchDispatchMode):
    """Intercepts PyTorch's writes to the given tensors: counts the elements instead of writing them."""

    def __init__(self, kept: Iterable[torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._kept = {_storage_of(tensor) for tensor in kept}
        self.counts: Counter[int] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for position, argument in enumerate(func._schema.arguments):
            value = args[position] if position < len(args) else kwargs.get(argument.name)
            is_written = argument.alias_info is not None and argument.alias_info.is_write
            if is_written and isinstance(value, torch.Tensor) and _storage_of(value) in self._kept:
                if func is torch.ops.aten.copy_.default:
                    args[1].expand_as(value)  # raises on a shape mismatch, as the real copy would
                self.counts[_storage_of(value)] += value.numel()
                return value
        return func(*args, **kwargs)


def _is_as_built(model: torch.nn.Module) -> bool:
    """False if the weights were quantized or repacked after loading, in which case a dry run is impossible."""
    return all(
        (now := module._parameters.get(name)) is not None and (now.shape, now.dtype) == (built.shape, built.dtype)
        for module in model.modules()
        for name, built in get_layerwise_info(module).restore_metadata[0].items()
    )


def rehearse(model: Any, tensors: Iterable[tuple[str, torch.Tensor]]) -> None:
    """Raises unless loading `tensors` would succeed and write every weight. Only names, shapes and dtypes matter."""
    if not _is_as_built(model):
        _log.warning("the model's weights are repacked, so farbuf cannot check that an update has all that they need")
        return
    before = [(tensor, tensor.data) for tensor in (*model.parameters(), *model.buffers())]
    try:
        with torch.no_grad(), _CountedWrites(data for _, data in before) as writes:
            model.load_weights(tensors)
        replaced = {id(tensor) for tensor, data in before if _storage_of(tensor) != _storage_of(data)}
    except Exception as error:
        raise FarbufError("INVALID", f"the model cannot load the update: {error!r}") from error
    finally:
        for tensor, data in before:
            if _storage_of(tensor) != _storage_of(data):
                tensor.data = data

    required = getattr(model, "_required_params", None)  # the names loaded at start-up, if vLLM recorded them

    def is_missing(name: str, parameter: torch.Tensor) -> bool:
        # A `fill_on_reload` parameter has padding that is never loaded, so one written element is enough.
        least = 1 if getattr(parameter, "fill_on_reload", False) else parameter.numel()
        is_short = writes.counts[_storage_of(parameter)] < min(least, parameter.numel())
        return is_short and id(parameter) not in replaced and (not required or name in required)

    if missing := [name for name, parameter in model.named_parameters() if is_missing(name, parameter)]:
        more = f" and {len(missing) - _MISSING_SHOWN} more" if len(missing) > _MISSING_SHOWN else ""
        reason = f"the update lacks values for {', '.join(missing[:_MISSING_SHOWN])}{more}"
        raise FarbufError("INVALID", reason, "Publish every tensor of the checkpoint")
