"""Times reading one request's KV blocks from Python: with farbuf, with NIXL as vLLM calls it, and with a bare kernel.

Each request has fresh random blocks at both ends, and a notification. The script needs a GPU, PyTorch, CuPy and NIXL.
Usage: one_request.py ENGINE:TRANSPORT ...
TRANSPORT is cuda-ipc or tcp. ENGINE is farbuf, nixl, kernel, lease or busy. `lease` runs farbuf, and also times
creating and looking up a lease for each request. `busy` runs farbuf while a model keeps the GPU busy.
"""

import os
import statistics
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.multiprocessing as mp

import farbuf

LAYERS, BLOCKS, BLOCK = 32, 2048, 65536  # as in Llama-3.1-8B, where a block holds the K and V of 16 tokens
TOKENS = (16, 1024, 8192)
PAUSE_SECONDS = 0.005

Pull = Callable[[list[int], list[int]], Callable[[], object]]
"""Takes the source and destination block ids, and returns the function to time."""


class End:
    def __init__(self, pipe: Any, is_owner: bool, transport: str) -> None:
        self.pipe, self.is_owner, self.transport = pipe, is_owner, transport
        self.kv = pool(1 if is_owner else 2)
        torch.cuda.synchronize()

    def swap(self, value: Any) -> Any:
        self.pipe.send(value)
        return self.pipe.recv()


def pool(seed: int) -> torch.Tensor:
    generator = torch.Generator("cuda").manual_seed(seed)
    return torch.randint(0, 255, (LAYERS, BLOCKS, BLOCK), dtype=torch.uint8, device="cuda", generator=generator)


def with_farbuf(end: End) -> Pull:
    node = farbuf.open(private=True)
    ours = farbuf.layers([node.wrap(layer) for layer in end.kv])
    theirs = farbuf.layers(node.lookup(end.swap(node.share(ours).url)).parts)
    options: Any = {"notify": b"x", "transport": end.transport, "stream": False}
    return lambda src, dst: lambda: node.copy(theirs.pages(BLOCK, src), ours.pages(BLOCK, dst), **options)


def with_lease(end: End) -> Pull:
    """Times asking for a lease over a pipe, creating it, looking it up and copying. Releasing it is not timed."""
    node = farbuf.open(private=True)
    ours = farbuf.layers([node.wrap(layer) for layer in end.kv])
    while end.is_owner and (blocks := end.pipe.recv()):
        end.pipe.send(node.share(ours.pages(BLOCK, blocks), ttl=60, stream=False).url)
    if end.is_owner:
        os._exit(0)

    def pull(src: list[int], dst: list[int]) -> None:
        lease = node.lookup(end.swap(src))
        node.copy(lease, ours.pages(BLOCK, dst), transport=end.transport, stream=False)
        releases.append(lease)

    def prepare(src: list[int], dst: list[int]) -> Callable[[], None]:
        while releases:
            releases.pop().release()
        return lambda: pull(src, dst)

    releases: list[farbuf.Remote] = []
    return prepare


def with_nixl(end: End) -> Pull:
    from nixl import nixl_agent, nixl_agent_config

    transports = "tcp,cuda_copy" + ",cuda_ipc" * (end.transport == "cuda-ipc")
    os.environ.update(UCX_TLS=transports, UCX_NET_DEVICES="lo", UCX_CUDA_IPC_ENABLE_GET_ZCOPY="on")
    os.environ.update(UCX_TCP_TX_SEG_SIZE="128k", UCX_TCP_RX_SEG_SIZE="128k")
    agent = nixl_agent(f"agent{end.is_owner:d}", nixl_agent_config(enable_prog_thread=end.is_owner, backends=["UCX"]))
    agent.register_memory([end.kv])
    metadata, address = end.swap((agent.get_agent_metadata(), end.kv.data_ptr()))
    peer = agent.add_remote_agent(metadata)

    def table(name: str, base: int) -> Any:
        rows = np.zeros((LAYERS * BLOCKS, 3), np.uint64)
        rows[:, 0], rows[:, 1] = base + np.arange(len(rows), dtype=np.uint64) * BLOCK, BLOCK
        return agent.prep_xfer_dlist(name, agent.get_xfer_descs(rows, "VRAM"))

    ours, theirs = table("NIXL_INIT_AGENT", end.kv.data_ptr()), table(peer, address)
    starts = np.arange(LAYERS)[:, None] * BLOCKS

    def pull(src: list[int], dst: list[int]) -> None:
        here, there = [(starts + blocks).ravel().astype(np.int32) for blocks in (dst, src)]
        handle = agent.make_prepped_xfer("READ", ours, here, theirs, there, notif_msg=b"x")
        state = agent.transfer(handle)
        while state == "PROC":
            state = agent.check_xfer_state(handle)
        assert state == "DONE"
        agent.release_xfer_handle(handle)

    return lambda src, dst: lambda: pull(src, dst)


def with_kernel(end: End) -> Pull:
    """A lower bound on the time: maps the source in advance, then only uploads the indices and runs one kernel."""
    import cupy

    theirs, words = end.swap(end.kv), BLOCK // 16
    source = f"""extern "C" __global__ void move(const uint4* a, uint4* b, const int* index, int n) {{
      size_t layer = blockIdx.y * {BLOCKS}ull;
      size_t from = (layer + index[blockIdx.x]) * {words}, to = (layer + index[n + blockIdx.x]) * {words};
      for (int i = threadIdx.x; i < {words}; i += blockDim.x) b[to + i] = a[from + i]; }}"""
    kernel = cupy.RawKernel(source, "move")

    def pull(src: list[int], dst: list[int]) -> None:
        index = cupy.asarray(np.array(src + dst, np.int32))
        kernel(
            (len(src), LAYERS),
            (512,),
            (np.uint64(theirs.data_ptr()), np.uint64(end.kv.data_ptr()), index, np.int32(len(src))),
        )
        cupy.cuda.runtime.deviceSynchronize()

    return lambda src, dst: lambda: pull(src, dst)


class Model:
    """Keeps the GPU busy with the matrix products of a decode step, from a thread of this process."""

    def __init__(self) -> None:
        self.steps = 0
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        weights = torch.randn(8, 8192, 8192, dtype=torch.bfloat16, device="cuda") / 90
        state, graph = torch.randn(512, 8192, dtype=torch.bfloat16, device="cuda"), torch.cuda.CUDAGraph()
        torch.mm(state, weights[0])
        with torch.cuda.graph(graph):
            for layer in range(64):
                torch.mm(state, weights[layer % 8])
        while True:
            graph.replay()
            torch.cuda.current_stream().synchronize()
            self.steps += 1

    def rate_during(self, work: Callable[[], object]) -> float:
        steps, started = self.steps, time.perf_counter()
        work()
        return (self.steps - steps) / (time.perf_counter() - started)


def measure(end: End, pull: Pull, tokens: int, expected: torch.Tensor, pause: float = PAUSE_SECONDS) -> float:
    times: list[float] = []
    until, random = time.perf_counter() + 3, np.random.default_rng()
    while len(times) < 3 or (len(times) < 100 and time.perf_counter() < until):
        src, dst = [random.permutation(BLOCKS)[: tokens // 16].tolist() for _ in range(2)]
        work = pull(src, dst)
        time.sleep(pause)
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    assert torch.equal(end.kv[:, dst], expected[:, src])
    return statistics.median(times[1:]) * 1e3


def run(case: str, pipe: Any, is_owner: bool) -> None:
    engine, transport = case.split(":")
    end = End(pipe, is_owner, transport)
    expected = end.kv if is_owner else pool(1)
    end.swap(None)
    free = torch.cuda.mem_get_info()[0]
    end.swap(None)
    pull = {"lease": with_lease, "nixl": with_nixl, "kernel": with_kernel}.get(engine, with_farbuf)(end)
    if not is_owner:
        pull([0], [0])()
        note = f"{(free - torch.cuda.mem_get_info()[0]) >> 20} MiB of GPU memory for both ends"
        if engine == "busy":
            model = Model()
            time.sleep(3)
            alone = model.rate_during(lambda: time.sleep(3))
            beside = model.rate_during(lambda: measure(end, pull, 1024, expected, 0.02))
            note = f"with 1,024 tokens every 20 ms the model keeps {beside / alone:.1%} of its rate"
        cells = [f"{tokens} tokens {measure(end, pull, tokens, expected):.3f} ms" for tokens in TOKENS]
        print(f"{case:16}", ", ".join(cells), f"({note})", flush=True)
    end.pipe.send(None) if not is_owner else end.pipe.recv()
    os._exit(0)


if __name__ == "__main__":
    context = mp.get_context("spawn")
    for case in sys.argv[1:]:
        ends = [
            context.Process(target=run, args=(case, pipe, is_owner))
            for pipe, is_owner in zip(context.Pipe(), (True, False), strict=True)
        ]
        for process in ends:
            process.start()
        ends[1].join(70)
        for process in ends:
            process.kill()
