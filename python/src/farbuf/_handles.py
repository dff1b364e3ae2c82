from __future__ import annotations

from typing import NoReturn, TypeVar

T = TypeVar("T")


class Handle:
    """Refers to a resource in a node. It is valid only in this process, so it cannot be pickled."""

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"cannot pickle {self!r}: it is valid only in the process that made it. "
            "Share the memory, send the share's url, and look that up in the other process"
        )

    def __copy__(self: T) -> T:
        return self
