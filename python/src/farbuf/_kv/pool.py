"""Wraps an inference server's KV cache as farbuf views, without copying it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._errors import FarbufError
from .._node import Node
from .._region import Region
from .._views import View, concat, layers
from .layout import Geometry, Placement, Selection, first_head_of

_LARGEST_VIEW = 1 << 40

Blocks = Sequence[Sequence[int]]
"""A request's block ids in each cache group. Id 0 marks a block that has dropped out of a sliding window."""


class LayerSpec(NamedTuple):
    group: int
    block_tokens: int
    total_heads: int
    packed: bool = False


class Part:
    """Layers that have the same cache group and geometry. One index table selects the pages of all these layers."""

    def __init__(self, spec: LayerSpec, geometry: Geometry, stride: int, numbers: list[int], views: list[View]) -> None:
        self.spec, self.geometry, self.stride, self.numbers = spec, geometry, stride, numbers
        # Interleaved layers each span nearly the whole pool, so their total size may exceed the limit for one view.
        self._stacks = [layers(views)] if sum(view.size for view in views) <= _LARGEST_VIEW else views

    def place(self, blocks: Blocks) -> Placement:
        ids = np.asarray(blocks[self.spec.group], np.int64)
        skipped = int(np.flatnonzero(ids == 0).max(initial=-1)) + 1
        # An attention kernel may cut the scheduler's blocks into smaller pages.
        split = self.spec.block_tokens // self.geometry.tokens
        pages = (ids[skipped:, None] * split + np.arange(split)).ravel()
        return Placement(self.geometry, skipped * self.spec.block_tokens, pages, self.stride)

    def view(self, selection: Selection) -> View:
        return concat(
            [stack.pages(selection.size, selection.indices, stride=selection.stride) for stack in self._stacks]
        )


class Pool:
    """One rank's KV cache. `caches` maps each layer's name to a PyTorch tensor.

    A tensor's first three axes are page, head and token. Its last axis holds both the key and the value.
    """

    def __init__(
        self, node: Node, caches: Mapping[str, Any], specs: Mapping[str, LayerSpec], rank: int, ranks: int
    ) -> None:
        self._regions: dict[int, Region] = {}
        alike: dict[tuple[LayerSpec, Geometry, int], dict[int, tuple[int, View]]] = {}
        for number, name in enumerate(sorted(specs, key=_natural_order)):
            tensor, spec = caches[name], specs[name]
            key = (spec, _geometry(name, tensor, spec, rank, ranks), tensor.stride(0) * tensor.element_size())
            span = (tensor.shape[0] - 1) * key[2] + key[1].page_bytes
            view = self._wrap(node, tensor).slice(tensor.storage_offset() * tensor.element_size(), span)
            alike.setdefault(key, {}).setdefault(tensor.data_ptr(), (number, view))  # two layers may share one tensor
        self.parts = [
            Part(*key, [number for number, _ in members.values()], [view for _, view in members.values()])
            for key, members in alike.items()
        ]

    def free(self) -> None:
        for region in self._regions.values():
            region.free()

    def _wrap(self, node: Node, tensor: Any) -> Region:
        import torch

        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._regions:
            whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
            self._regions[storage.data_ptr()] = node.wrap(whole)
        return self._regions[storage.data_ptr()]


def _natural_order(name: str) -> list[tuple[int, str]]:
    return [(int(word), "") if word.isdigit() else (-1, word) for word in re.split(r"(\d+)", name)]


def _geometry(name: str, tensor: Any, spec: LayerSpec, rank: int, ranks: int) -> Geometry:
    page = tensor[0] if tensor.ndim == 4 else None
    if page is None or not (page.is_contiguous() or page.transpose(0, 1).is_contiguous()):
        reason = f"the cache of {name} does not keep each block in one piece"
        raise FarbufError("CONFIG", reason, "Set VLLM_KV_CACHE_LAYOUT to LBNHC, LBHNC, BLNHC or BLHNC")
    heads, tokens, channels = page.shape
    head_major = not page.transpose(0, 1).is_contiguous()
    first_head = first_head_of(rank, ranks, spec.total_heads)
    return Geometry(
        tokens, heads, channels * tensor.element_size(), head_major, first_head, spec.total_heads, spec.packed
    )
