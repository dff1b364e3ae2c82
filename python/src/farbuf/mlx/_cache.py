"""Turns vLLM's pages into mlx-lm's prompt cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import mlx.core as mx
from mlx_lm.models.cache import KVCache, make_prompt_cache

from .._errors import FarbufError
from .._kv import reading
from .._kv.layout import Geometry, mismatch
from .._kv.pool import LayerSpec, Part
from .._node import Node
from .._receipts import Receipt
from .._remote import Remote
from ._arrays import as_array


class Pages(NamedTuple):
    """Keys and values in vLLM's page layout, starting at token `first`."""

    first: int
    geometry: Geometry
    array: Any
    """An MLX array `[layer, page, element]` in vLLM's dtype. Page 0 is unused."""
    receipt: Receipt

    def append_to(self, cache: Sequence[Any], end: int, key_size: int, dtype: Any) -> None:
        """Adds the tokens that the cache lacks, up to `end`."""
        tokens, heads, head_major = self.geometry.tokens, self.geometry.heads, self.geometry.head_major
        for layer, pages in zip(cache, self.array, strict=True):
            pages = pages[1:].reshape(len(pages) - 1, *((heads, tokens) if head_major else (tokens, heads)), -1)
            by_head = pages.transpose(*((1, 0, 2, 3) if head_major else (2, 0, 1, 3)))
            by_head = by_head.reshape(1, heads, -1, pages.shape[3])
            entries = by_head[:, :, layer.offset - self.first : end - self.first].astype(dtype)
            layer.update_and_fetch(entries[..., :key_size], entries[..., key_size:])


def new_cache(model: Any) -> list[Any]:
    cache = list(make_prompt_cache(model))
    if others := sorted({type(layer).__name__ for layer in cache if type(layer) is not KVCache}):
        raise FarbufError("CONFIG", f"this model uses {' and '.join(others)}, and only KVCache can be filled from vLLM")
    return cache


def read_pages(node: Node, leases: Sequence[Remote], tokens: range) -> Pages:
    model, parts = leases[0].meta["model"], leases[0].meta["parts"]
    theirs = reading.placement_in(parts[0]).geometry
    if model["cache_dtype"] not in ("auto", model["dtype"]) or theirs.packed or len(parts) != 1:
        reason = f"vLLM's cache ({model['cache_dtype']}, in {len(parts)} groups) is not supported"
        raise mismatch(reason, "Use --kv-cache-dtype auto")
    geometry = theirs._replace(heads=theirs.total_heads, first_head=0)
    skipped = tokens.start // geometry.tokens
    count = -(-tokens.stop // geometry.tokens) - skipped
    numbers, dtype = parts[0]["layers"], getattr(mx, model["dtype"])

    # Allocate one extra page: as in vLLM, page number 0 is a placeholder for any page that is not fetched.
    shape = (len(numbers), count + 1, geometry.page_bytes)
    layer_bytes, first = shape[1] * shape[2], skipped * geometry.tokens
    # An embedded node writes straight into an MLX array. Any other node writes to a region, which MLX then wraps.
    landed: Any = mx.zeros(shape, mx.uint8) if node.embedded else None
    mx.eval(landed)
    with node.wrap(landed) if node.embedded else node.alloc(shape[0] * layer_bytes, memory="host") as region:
        views = [region.slice(layer * layer_bytes, layer_bytes) for layer in range(len(numbers))]
        part = Part(LayerSpec(0, geometry.tokens, geometry.heads), geometry, geometry.page_bytes, numbers, views)
        blocks = [[0] * skipped + list(range(1, count + 1))]
        receipt = node.copy(*reading.pieces_to_read(leases, [part], blocks, range(first, tokens.stop), 0))
        array = landed.view(dtype) if node.embedded else as_array(region, dtype, (*shape[:2], shape[2] // dtype.size))
        mx.eval(array)
    return Pages(first, geometry, array, receipt)
