"""NIXL, Mooncake and Gloo behind one interface. Each end has one buffer, registered once."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

import ucx
from cases import Case

Exchange = Callable[[Any], Any]
Wait = Callable[[], object]
Start = Callable[[], Wait]


@dataclass(frozen=True)
class Lane:
    """One of the concurrent copies: the indices of its pieces in the local buffer and in the remote buffer."""

    ours: Any
    theirs: Any


class Engine(ABC):
    """A transfer library under test. Each copy is timed until its bytes arrive.

    The benchmark runs in two processes. Both call `exchange` with a value, and each gets the other's value back.
    """

    @abstractmethod
    def __init__(self, buffer: Any, case: Case, initiator: bool, exchange: Exchange) -> None: ...

    @abstractmethod
    def prepare(self, case: Case, lanes: list[Lane]) -> list[Start]:
        """Runs on the initiator. Prepares each copy in advance, and returns a start function for each."""

    def serve(self, case: Case, lanes: list[Lane]) -> Wait:
        """Runs in the passive process. Returns a function that waits until the initiator has finished."""
        return lambda: None

    def finish(self, lanes: list[Lane]) -> None:  # noqa: B027
        """Runs on the initiator after the last copy."""


def in_flight(case: Case, copies: list[Callable[[], object]]) -> list[Start]:
    """Gives each blocking copy a thread, so that the copies overlap. A latency case runs on the caller's thread."""
    if case.latency:
        return [lambda: copies[0]]
    pool = ThreadPoolExecutor(len(copies))
    return [partial(lambda copy: pool.submit(copy).result, copy) for copy in copies]


class Nixl(Engine):
    def __init__(self, buffer: Any, case: Case, initiator: bool, exchange: Exchange) -> None:
        os.environ.update(ucx.environment(case, tuned=True))
        os.environ["UCX_TLS"] += ",cuda_copy"  # on a machine with a GPU, NIXL does not start without this
        from nixl import nixl_agent, nixl_agent_config

        self.agent = nixl_agent(f"agent{initiator:d}", nixl_agent_config(enable_prog_thread=not initiator))
        self.agent.register_memory([buffer])
        self.address = buffer.data_ptr()
        metadata, self.their_address = exchange((self.agent.get_agent_metadata(), self.address))
        self.peer = self.agent.add_remote_agent(metadata)

    def prepare(self, case: Case, lanes: list[Lane]) -> list[Start]:
        def pieces(address: int, numbers: Any) -> Any:
            rows = np.zeros((len(numbers), 3), np.uint64)
            rows[:, 0], rows[:, 1] = address + numbers * case.piece, case.piece
            return self.agent.get_xfer_descs(rows, "VRAM" if case.gpu else "DRAM")

        def start(handle: Any) -> Wait:
            def wait(state: str) -> None:
                while state == "PROC":
                    state = self.agent.check_xfer_state(handle)
                if state != "DONE":
                    raise RuntimeError(f"a transfer ended as {state}")

            return partial(wait, self.agent.transfer(handle))

        sides = [(pieces(self.address, lane.ours), pieces(self.their_address, lane.theirs)) for lane in lanes]
        return [partial(start, self.agent.initialize_xfer(case.op.upper(), *pair, self.peer)) for pair in sides]


class Mooncake(Engine):
    def __init__(self, buffer: Any, case: Case, initiator: bool, exchange: Exchange) -> None:
        tcp = {"MC_FORCE_TCP": "1", "MC_TCP_ENABLE_CONNECTION_POOL": "1", "MC_TCP_SLICE_SIZE": str(4 << 20)}
        tcp |= {"MC_NUM_TCP_IO_THREADS": str(min(8, len(os.sched_getaffinity(0)))), "MC_TCP_LANES_PER_PEER": "8"}
        tcp |= {"MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER": "65535", "MC_TCP_MAX_PENDING_ADMISSIONS_PER_PEER": "65535"}
        protocol, settings = (
            ("nvlink_intra", {"MC_INTRANODE_NVLINK": "1"}) if case.transport == "cuda-ipc" else ("tcp", tcp)
        )
        os.environ.update(settings, MC_LOG_LEVEL="ERROR", GLOG_minloglevel="2")
        from mooncake.engine import TransferEngine

        self.engine, self.address = TransferEngine(), buffer.data_ptr()
        self.check(self.engine.initialize("127.0.0.1", "P2PHANDSHAKE", protocol, ""))
        self.check(self.engine.register_memory(self.address, buffer.numel()))
        self.peer, self.their_address = exchange((f"127.0.0.1:{self.engine.get_rpc_port()}", self.address))

    @staticmethod
    def check(status: int) -> None:
        if status != 0:
            raise RuntimeError(f"Mooncake returned {status}")

    def prepare(self, case: Case, lanes: list[Lane]) -> list[Start]:
        move = getattr(self.engine, f"batch_transfer_sync_{case.op}")

        def copy(lane: Lane) -> Callable[[], None]:
            ours, theirs = self.address + lane.ours * case.piece, self.their_address + lane.theirs * case.piece
            arguments = ours.tolist(), theirs.tolist(), [case.piece] * len(ours)
            return lambda: self.check(move(self.peer, *arguments))

        return in_flight(case, [copy(lane) for lane in lanes])


class Gloo(Engine):
    """Gloo has only send and receive, so both ends take part in each copy. PyTorch gathers and scatters the pages."""

    def __init__(self, buffer: Any, case: Case, initiator: bool, exchange: Exchange) -> None:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        self.buffer, self.other = buffer, int(initiator)
        port = 20_000 + (os.getpid() + exchange(os.getpid())) % 10_000
        torch.distributed.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=1 - self.other, world_size=2)
        # One group for each concurrent copy, because each group has its own connection and thread.
        self.groups = [torch.distributed.new_group() for _ in range(32)]

    def mover(self, case: Case, lane: Lane, group: Any, sending: bool) -> Callable[[], None]:
        pages = self.buffer[: case.size * case.depth].view(torch.int64).view(-1, case.piece // 8)
        numbers = torch.from_numpy(lane.ours).to(pages.device)
        whole = pages[lane.ours[0]][None] if len(numbers) == 1 else None
        packed = pages[numbers] if whole is None else whole
        # Gloo sends only host memory.
        host = packed.cpu().pin_memory() if case.gpu else packed

        def send() -> None:
            if whole is None:
                torch.index_select(pages, 0, numbers, out=packed)
            if case.gpu:
                host.copy_(packed)
            torch.distributed.send(host, self.other, group)

        def receive() -> None:
            torch.distributed.recv(host, self.other, group)
            if case.gpu:
                packed.copy_(host)
            if whole is None:
                pages.index_copy_(0, numbers, packed)
                if case.gpu:
                    torch.cuda.current_stream().synchronize()

        return send if sending else receive

    def prepare(self, case: Case, lanes: list[Lane]) -> list[Start]:
        def copy(move: Callable[[], None], group: Any, more: Any) -> None:
            torch.distributed.send(more, self.other, group)
            move()
            if case.op == "write":
                torch.distributed.recv(more, self.other, group)

        movers = [(self.mover(case, lane, group, case.op == "write"), group) for lane, group in self.paired(lanes)]
        return in_flight(case, [partial(copy, *mover, torch.ones(1)) for mover in movers])

    def serve(self, case: Case, lanes: list[Lane]) -> Wait:
        def answer(lane: Lane, group: Any) -> None:
            move, more = self.mover(case, lane, group, case.op == "read"), torch.ones(1)
            while torch.distributed.recv(more, self.other, group) is not None and more.item():
                move()
                if case.op == "write":
                    torch.distributed.send(more, self.other, group)

        threads = [threading.Thread(target=answer, args=pair) for pair in self.paired(lanes)]
        for thread in threads:
            thread.start()
        return lambda: [thread.join() for thread in threads]  # type: ignore[func-returns-value]

    def finish(self, lanes: list[Lane]) -> None:
        for _, group in self.paired(lanes):
            torch.distributed.send(torch.zeros(1), self.other, group)

    def paired(self, lanes: list[Lane]) -> list[tuple[Lane, Any]]:
        return list(zip(lanes, self.groups, strict=False))


ENGINES: dict[str, type[Engine]] = {"NIXL": Nixl, "Mooncake": Mooncake, "Gloo": Gloo}
