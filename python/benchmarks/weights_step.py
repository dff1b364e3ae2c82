"""Times sending one training step's weights to another process: as a delta, as a full copy, and with PyTorch.

The model has the shapes of Llama-3.1-8B, 16 GB of bf16, and a step changes 1% of its values. If both processes share
one GPU, that GPU needs 82 GB of memory. PyTorch then uses Gloo, since NCCL needs a separate GPU for each process.
Usage: weights_step.py [cuda | cpu [DIVISOR]], where DIVISOR shrinks every dimension.
"""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

import farbuf

STEPS, CHANGED, PIECE = 7, 0.01, 1 << 24
TRANSPORTS = ("tcp", None)

Weights = dict[str, torch.Tensor]


def llama(device: str, divisor: int) -> Weights:
    hidden, kv, mlp, words = (size // divisor for size in (4096, 1024, 14336, 128256))
    layer = {"q": (hidden, hidden), "k": (kv, hidden), "v": (kv, hidden), "o": (hidden, hidden)}
    layer |= {"gate": (mlp, hidden), "up": (mlp, hidden), "down": (hidden, mlp)}
    norms = {f"model.layers.{index}.norm{which}.weight": (hidden,) for index in range(32) for which in (1, 2)}
    shapes = {f"model.layers.{index}.{name}_proj.weight": layer[name] for index in range(32) for name in layer}
    ends = {"model.embed_tokens.weight": (words, hidden), "lm_head.weight": (words, hidden), "model.norm": (hidden,)}
    torch.manual_seed(0)
    return {
        name: torch.empty(shape, dtype=torch.bfloat16, device=device).normal_(std=0.02)
        for name, shape in sorted((shapes | norms | ends).items())
    }


def pieces(weights: Weights) -> list[torch.Tensor]:
    return [piece for tensor in weights.values() for piece in tensor.view(torch.int16).flatten().split(PIECE)]


def train(weights: Weights) -> None:
    for piece in pieces(weights):
        piece += torch.rand(piece.shape, device=piece.device) < CHANGED


def fingerprint(weights: Weights) -> list[int]:
    """Checksums the weights with PyTorch, so that the check is independent of farbuf."""
    factors = torch.arange(1, PIECE + 1, device=next(iter(weights.values())).device)
    return torch.stack([(piece * factors[: len(piece)]).sum() for piece in pieces(weights)]).tolist()


def now() -> float:
    """Waits for the GPU, then returns the time in milliseconds on a clock that both processes share."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return 1000 * time.monotonic()


def timed(work: Callable[[], object]) -> float:
    start = now()
    work()
    return now() - start


def broadcast(weights: Weights) -> None:
    for work in [dist.broadcast(tensor, 0, async_op=True) for tensor in weights.values()]:
        work.wait()


def loopback_bytes() -> int:
    with open("/proc/net/dev") as table:
        return next(int(line.split(":")[1].split()[0]) for line in table if line.strip().startswith("lo:"))


def show(title: str, times: list[float]) -> None:
    print(f"{title}: {statistics.median(times):.1f} ms, of {' '.join(f'{each:.1f}' for each in times)}", flush=True)


def as_trainer(node: farbuf.Node, weights: Weights, swap: Callable[..., Any]) -> None:
    swap((node.publish("policy", weights).url, node.share(list(weights.values())).url))
    for transport in TRANSPORTS:
        swap()
        rows = []
        for _ in range(STEPS):
            train(weights)
            sent, start = loopback_bytes(), now()
            node.publish("policy", weights)
            published = 1000 * time.monotonic()
            applying, applied, wire_bytes, theirs = swap()
            rows.append((published - start, applied - applying, applied - start))
            sent = loopback_bytes() - sent
            assert theirs == fingerprint(weights), "the follower has other bits"
        path, copies = swap()
        for title, times in zip(("publish", "apply", "the whole step"), zip(*rows, strict=True), strict=True):
            show(f"{path}, {title}", list(times))
        show(f"{path}, a full copy", copies)
        print(f"{path}: the last delta had {wire_bytes} bytes" + f", and loopback carried {sent}" * bool(transport))


def as_follower(node: farbuf.Node, weights: Weights, swap: Callable[..., Any]) -> None:
    url, everything = swap()
    for transport in TRANSPORTS:
        with node.follow(url, weights, transport=transport) as follower:
            follower.next()
            swap()
            for _ in range(STEPS):
                update = follower.next()
                assert update
                applying = now()
                update.apply()
                swap((applying, now(), update.wire_bytes, fingerprint(weights)))
        theirs, ours, copies = node.lookup(everything), list(weights.values()), []
        for _ in range(3):
            start = now()
            receipt = node.copy(theirs, ours, transport=transport)
            copies.append(now() - start)
        swap((receipt.path.transport, copies))


def run(rank: int, pipes: Any, store: str, device: str, divisor: int) -> None:
    def swap(value: object = None) -> Any:
        pipes[rank].send(value)
        return pipes[rank].recv()

    gpus = torch.cuda.device_count() if device == "cuda" else 0
    if gpus:
        torch.cuda.set_device(rank % gpus)
    weights = llama(device, divisor)
    now()
    swap()
    if rank == 0:
        size = sum(tensor.nbytes for tensor in weights.values())
        print(f"{len(weights)} tensors, {size} bytes, on {torch.cuda.get_device_name() if gpus else 'a CPU'}")
        halves = torch.zeros((2, size), dtype=torch.uint8, device=device)
        show("one device copy", [timed(lambda it=halves: it[1].copy_(it[0])) for _ in range(STEPS)])  # type: ignore[misc]
        del halves
        torch.cuda.empty_cache()
    with farbuf.open(private=True) as node:
        (as_follower if rank else as_trainer)(node, weights, swap)

    backend = "nccl" if gpus > 1 else "gloo"
    dist.init_process_group(backend, f"file://{store}", rank=rank, world_size=2)
    times = [timed(lambda: broadcast(weights)) for _ in range(3)]
    if rank:
        show(f"torch.distributed.broadcast by {backend}", times)
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ.update(FARBUF_KEY=os.urandom(32).hex(), FARBUF_CONFIG="false", GLOO_SOCKET_IFNAME="lo")
    device, divisor = [*sys.argv[1:], *("cuda", "1")[len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(run, (mp.get_context("spawn").Pipe(), f"{folder}/store", device, int(divisor)), nprocs=2)
