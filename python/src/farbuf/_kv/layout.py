"""Computes the byte offsets of tokens and heads in a KV cache, and matches them between two caches' layouts."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import FarbufError


class Geometry(NamedTuple):
    """One page of one layer on one rank. A page holds `tokens` x `heads` entries, each a key and then a value."""

    tokens: int
    heads: int
    entry_bytes: int
    head_major: bool
    """True if a page is ordered [head, token], False if [token, head]."""
    first_head: int
    """The index of this rank's first head among the layer's `total_heads`."""
    total_heads: int
    packed: bool = False
    """True if the attention backend has its own format inside a page. Only whole pages can then be copied."""

    @property
    def page_bytes(self) -> int:
        return self.tokens * self.heads * self.entry_bytes

    @property
    def head_range(self) -> range:
        return range(self.first_head, self.first_head + self.heads)


class Placement(NamedTuple):
    """Where one request's tokens lie in a layer."""

    geometry: Geometry
    first_token: int
    """How many of the request's tokens come before `pages[0]`. Sliding-window attention has dropped those tokens."""
    pages: NDArray[np.int64]
    page_stride: int

    @property
    def end_token(self) -> int:
        return self.first_token + len(self.pages) * self.geometry.tokens


class Selection(NamedTuple):
    """The arguments of `View.pages`."""

    size: int
    indices: NDArray[np.int64]
    stride: int


def first_head_of(rank: int, ranks: int, total_heads: int) -> int:
    """The first KV head of a rank. With more ranks than heads, adjacent ranks have copies of the same head."""
    return rank * total_heads // ranks


def assign_heads(sources: list[Geometry], destination: Geometry, rank: int) -> dict[int, range]:
    """Returns the heads to read from each source rank. If several ranks have a head, `rank` decides which is read."""
    assigned: dict[int, range] = {}
    head, end = destination.head_range.start, destination.head_range.stop
    while head < end:
        holders = [index for index, source in enumerate(sources) if head in source.head_range]
        if not holders:
            raise mismatch(f"no rank of the producer has KV head {head}")
        chosen = holders[rank % len(holders)]
        assigned[chosen] = range(head, min(sources[chosen].head_range.stop, end))
        head = assigned[chosen].stop
    return assigned


def select(source: Placement, destination: Placement, tokens: range, heads: range) -> tuple[Selection, Selection]:
    """Selects `tokens` and `heads` at both ends, in the largest possible pieces.

    A piece may extend past `tokens.stop`.
    """
    theirs, ours = source.geometry, destination.geometry
    if (theirs.entry_bytes, theirs.total_heads) != (ours.entry_bytes, ours.total_heads):
        raise mismatch("the two caches differ in their number of heads, head size or dtype")
    start = max(tokens.start, destination.first_token)
    if source.first_token > start or min(source.end_token, destination.end_token) < tokens.stop:
        raise mismatch(
            "the producer does not hold every token that is needed", "With sliding windows, use one block size"
        )

    chunk = math.gcd(theirs.tokens, ours.tokens, start - source.first_token, start - destination.first_token)
    whole_pages, all_heads = chunk == theirs.tokens == ours.tokens, len(heads) == theirs.heads == ours.heads
    same_order = theirs.head_major == ours.head_major
    if (theirs.packed or ours.packed) and not (theirs == ours._replace(first_head=theirs.first_head) and whole_pages):
        raise mismatch("this cache format moves only in whole pages", "Use one block size and one number of ranks")

    # Find how many tokens and heads are contiguous in both caches: those form one piece.
    tokens_adjoin = [geometry.head_major or geometry.heads == 1 for geometry in (theirs, ours)]
    if same_order and (whole_pages if ours.head_major else all_heads):
        token_step, head_step = chunk, len(heads)
    elif all(tokens_adjoin):
        token_step, head_step = chunk, 1
    else:
        token_step, head_step = 1, len(heads) if same_order else 1

    token_starts = np.arange(start, tokens.stop, token_step)[:, None]
    head_starts = np.arange(heads.start, heads.stop, head_step)[None, :]
    size = token_step * head_step * ours.entry_bytes
    return _pieces(source, token_starts, head_starts, size), _pieces(destination, token_starts, head_starts, size)


def mismatch(reason: str, fix: str | None = None) -> FarbufError:
    return FarbufError("INVALID", reason, fix)


def _pieces(layer: Placement, tokens: NDArray[np.int64], heads: NDArray[np.int64], size: int) -> Selection:
    geometry = layer.geometry
    page, token = np.divmod(tokens - layer.first_token, geometry.tokens)
    head = heads - geometry.first_head
    entry = head * geometry.tokens + token if geometry.head_major else token * geometry.heads + head
    offsets = (layer.pages[page] * layer.page_stride + entry * geometry.entry_bytes).ravel()
    stride = int(np.gcd.reduce(offsets, initial=size))
    return Selection(size, offsets // stride, stride)
