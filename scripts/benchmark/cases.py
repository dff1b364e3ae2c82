"""The benchmark cases, which are the same for farbuf and the other libraries."""

from __future__ import annotations

from dataclasses import dataclass

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


@dataclass(frozen=True)
class Case:
    transport: str
    gpu: bool
    op: str
    piece: int
    pieces: int = 1
    depth: int = 4

    @property
    def size(self) -> int:
        return self.piece * self.pieces

    @property
    def latency(self) -> bool:
        return self.depth == 1

    @property
    def title(self) -> str:
        unit, name = next((unit, name) for unit, name in UNITS if self.piece >= unit)
        pages = f"{self.pieces:,} × " if self.pieces > 1 else ""
        return f"{'GPU' if self.gpu else 'Host'}, `{self.transport}`, {pages}{self.piece // unit} {name}, {self.op}"


@dataclass(frozen=True)
class Figure:
    """One result. `value` is bytes per second. For a latency case, it is a copy's median time in microseconds."""

    value: float
    ceiling: float | None = None


UNITS = [(GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB"), (1, "bytes")]
BOTH = ("write", "read")
KV_SHAPES = [(4 * KIB, 81_920), (32 * KIB, 32_768)]

GPU_CASES = [
    *(Case("tcp", True, op, 256 * MIB) for op in BOTH),
    *(Case("tcp", True, "write", *shape) for shape in KV_SHAPES),
    Case("tcp", True, "write", 8, depth=1),
    *(Case("cuda-ipc", True, op, GIB) for op in BOTH),
    *(Case("cuda-ipc", True, "write", *shape) for shape in KV_SHAPES),
]
HOST_CASES = [
    # Four 1 MiB copies in flight cannot keep eight TCP streams busy, so use 32, as ucx_perftest does.
    *(Case("tcp", False, op, MIB, depth=32) for op in BOTH),
    *(Case("tcp", False, op, 64 * MIB) for op in BOTH),
    Case("tcp", False, "write", 8, depth=1),
    Case("shm", False, "write", 64 * MIB),
    Case("shm", False, "write", 8, depth=1),
]
