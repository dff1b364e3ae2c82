"""Inspects vLLM's model and cache configuration, and rejects what the connector does not support."""

from __future__ import annotations

import hashlib
import json
import logging
from typing import Any

import torch
import vllm
from vllm.v1.kv_cache_interface import AttentionSpec, MLAAttentionSpec

from .._errors import FarbufError
from .._kv.pool import LayerSpec
from .._kv.ticket import digest_of

TESTED_VERSIONS = ("0.35.0",)

_MANAGERS = ("FullAttentionManager", "SlidingWindowManager", "ChunkedLocalAttentionManager")

_log = logging.getLogger("farbuf")


def warn_of_untested_version() -> None:
    if vllm.__version__.partition("+")[0] not in TESTED_VERSIONS:
        _log.warning("farbuf is tested with vLLM %s, and this is %s", " and ".join(TESTED_VERSIONS), vllm.__version__)


def check_supported(config: Any, cache: Any) -> None:
    parallel = config.parallel_config
    unsupported = {
        "pipeline parallelism": parallel.pipeline_parallel_size > 1,
        "context parallelism": parallel.decode_context_parallel_size * parallel.prefill_context_parallel_size > 1,
        "encoder-decoder models": config.model_config.is_encoder_decoder,
    }
    for group in cache.kv_cache_groups:
        unsupported["a KV cache that lies in host memory beside a GPU"] = group.host_resident
        unsupported["cache groups that cannot be transferred"] = not group.enable_kv_transfer
        for spec in group.kv_cache_specs.values():
            is_attention = isinstance(spec, AttentionSpec) and spec.has_layer_views
            unsupported[f"layers with a {type(spec).__name__}"] = not is_attention
            unsupported["compressed KV caches"] = is_attention and spec.tokens_per_state != 1
            _refuse(unsupported)
        unsupported[f"caches kept by {group.manager_cls.__name__}"] = group.manager_cls.__name__ not in _MANAGERS
    _refuse(unsupported)


def _refuse(unsupported: dict[str, bool]) -> None:
    for feature, is_used in unsupported.items():
        if is_used:
            raise FarbufError("CONFIG", f"FarbufConnector does not support {feature}")


def layer_specs(cache: Any, ranks: int, model_heads: int) -> dict[str, LayerSpec]:
    return {
        name: LayerSpec(index, group.block_size, _total_heads(spec, ranks, model_heads), _is_packed(spec))
        for index, group in enumerate(cache.kv_cache_groups)
        for name, spec in group.kv_cache_specs.items()
    }


def _total_heads(spec: Any, ranks: int, model_heads: int) -> int:
    """Counts a layer's distinct KV heads over all ranks. If each rank has one head, some may be duplicates."""
    shards = 1 if isinstance(spec, MLAAttentionSpec) else ranks
    if spec.num_kv_heads == 1:
        shards = min(shards, spec.max_tp_shards or model_heads)
    return int(spec.num_heads * shards)


def _is_packed(spec: Any) -> bool:
    return spec.num_head_slots is not None or spec.state_content_bytes is not None


def describe_model(config: Any, backend: str) -> dict[str, Any]:
    """Identifies the model. Two servers exchange KV caches only if their descriptions are equal."""
    model = config.model_config
    ignored = ("_name_or_path", "transformers_version")
    architecture = {key: value for key, value in model.hf_config.to_dict().items() if key not in ignored}
    return {
        "name": model.served_model_name,
        "revision": model.revision,
        "config": hashlib.sha256(json.dumps(architecture, sort_keys=True, default=str).encode()).hexdigest()[:16],
        "dtype": str(model.dtype).removeprefix("torch."),
        "cache_dtype": config.cache_config.cache_dtype,
        "quantization": model.quantization,
        "attention": backend,
    }


def digest_of_request(request: Any) -> str:
    images = [[each.identifier, each.mm_position.offset, each.mm_position.length] for each in request.mm_features or ()]
    context = [
        request.lora_request and {"adapter": request.lora_request.lora_name},
        None if request.cache_salt is None else {"salt": request.cache_salt},
        {"images": images} if images else None,
    ]
    embeddings = request.prompt_embeds
    raw = b"" if embeddings is None else embeddings.cpu().contiguous().view(torch.uint8).numpy().tobytes()
    return digest_of(request.prompt_token_ids or (), context, raw)
