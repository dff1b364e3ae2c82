from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, cast

import mlx.core as mx

from .._errors import FarbufError
from .._region import Region


def as_array(
    region: Region, dtype: Any = mx.uint8, shape: Sequence[int] | None = None, *, copy: bool | None = None
) -> Any:
    """An MLX array of a `host` or `metal` region. On a Mac it shares the region's pages; MLX for Linux copies them.

    With `copy=False`, this fails with NO_PATH if MLX would have to copy. With `copy=True`, it always copies.
    """
    shape = (region.size // dtype.size,) if shape is None else tuple(shape)
    if not shape or min(shape) < 1 or math.prod(shape) * dtype.size != region.size:
        raise FarbufError("INVALID", f"{region.size} bytes are not an array of {dtype} with the shape {shape}")
    # MLX's dimensions are 32-bit, so shape the bytes into rows first: a flat array could be too long.
    rows = (*shape[:-1], shape[-1] * dtype.size)
    if max(rows) >= 1 << 31:
        raise FarbufError("LIMIT", "MLX takes no row of 2 GiB or more", "Give a shape with more dimensions")
    try:
        return mx.asarray(cast("Any", region.bytes().cast("B", rows)), copy=copy).view(dtype)
    except ValueError as error:
        fix = "Leave out copy=False. Only MLX on Metal shares memory, and only from the start of a page"
        raise FarbufError("NO_PATH", f"MLX cannot share this region ({error})", fix) from None
