from __future__ import annotations

import math
from typing import SupportsIndex

from ._connection import Connection
from ._errors import FarbufError
from ._views import Attachments, View, count
from ._wire import Message

_DTYPE_NAMES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


class _Set:
    """Keeps the node's list of a model's tensors alive while any `Tensor` refers to it."""

    def __init__(self, connection: Connection, number: int) -> None:
        self.connection = connection
        self.id = number
        self._finalizer = connection.forget_when_dropped(number)


class Tensor(View):
    """A view of one tensor in a peer's share, in row-major order."""

    def __init__(self, origin: _Set | View, facts: Message) -> None:
        connection = origin.connection if isinstance(origin, _Set) else origin._connection
        super().__init__(connection, facts["size"], facts["memory"], local=False)
        self._origin = origin
        self.name: str = facts["name"]
        self.dtype: str = facts["dtype"]
        """The safetensors name of the type, such as "BF16"."""
        self.shape: tuple[int, ...] = tuple(facts["shape"])

    @property
    def dtype_name(self) -> str:
        """The dtype's name in PyTorch, MLX and NumPy, such as "bfloat16"."""
        if self.dtype not in _DTYPE_NAMES:
            raise FarbufError("INVALID", f"array libraries have no common name for {self.dtype}", "Take it as bytes")
        return _DTYPE_NAMES[self.dtype]

    def rows(self, start: SupportsIndex, end: SupportsIndex | None = None) -> Tensor:
        """`tensor[start:end]`."""
        return self._narrow(0, start, end)

    def columns(self, start: SupportsIndex, end: SupportsIndex | None = None) -> Tensor:
        """`tensor[:, start:end]`."""
        return self._narrow(1, start, end)

    def __repr__(self) -> str:
        return f"<farbuf.Tensor {self.name!r} {self.dtype} {list(self.shape)}>"

    def _narrow(self, axis: int, start: SupportsIndex, end: SupportsIndex | None) -> Tensor:
        unit = ("rows", "columns")[axis]
        if axis >= len(self.shape):
            raise FarbufError("INVALID", f"{self.name!r} has the shape {list(self.shape)}, so no {unit}")
        length = self.shape[axis]
        start, end = count("start", start), length if end is None else count("end", end)
        if not start <= end <= length:
            raise FarbufError("OUT_OF_RANGE", f"{self.name!r} has {length} {unit}, so not {start} to {end}")

        view = self.slice(0, 0)
        if self.size and start < end:
            runs = math.prod(self.shape[:axis])
            step_bits = self.size * 8 // (runs * length)
            if any(steps * step_bits % 8 for steps in (start, end, length)):
                raise FarbufError("INVALID", f"{unit} {start} to {end} of {self.name!r} are not whole bytes")
            skipped, taken, stride = (steps * step_bits // 8 for steps in (start, end - start, length))
            view = (
                self.slice(skipped, taken)
                if runs == 1
                else self.pages(taken, range(runs), stride=stride, offset=skipped)
            )
        shape = (*self.shape[:axis], end - start, *self.shape[axis + 1 :])
        return Tensor(view, {**vars(self), "shape": shape, "size": view.size})

    def _recipe(self, attachments: Attachments) -> Message:
        origin = self._origin
        return {"tensor": self.name, "in": origin.id} if isinstance(origin, _Set) else origin._recipe(attachments)


def open_tensors(connection: Connection, url: str, timeout: float | None) -> dict[str, Tensor]:
    def build(number: int, found: list[Message]) -> dict[str, Tensor]:
        origin = _Set(connection, number)
        return {facts["name"]: Tensor(origin, facts) for facts in found}

    return connection.make({"op": "tensors", "url": url}, build, connection.forget, timeout=timeout)
