"""Tests the connector's worker side on CUDA tensors in vLLM's layouts. Needs PyTorch and a GPU, but not vLLM."""

import itertools
import queue
import secrets

import torch
from worker_rig import Engine, assert_moves

import farbuf
from farbuf._kv.consumer import Consumer, Load
from farbuf._kv.pool import LayerSpec
from farbuf._kv.producer import Offer, Producer
from farbuf._kv.ticket import Ticket


def engine(node, layout, ranks=1, block=16, heads=8, channels=256, dtype=torch.bfloat16, layers=8):
    """`layout` orders the axes in memory, as in vLLM's KVCacheLayout: L layer, B block, H head, N token, C content."""
    sizes = {"L": layers, "B": 16384 // block, "H": max(heads // ranks, 1), "N": block, "C": channels * dtype.itemsize}
    caches = []
    for _ in range(ranks):
        raw = torch.randint(0, 255, [sizes[axis] for axis in layout], dtype=torch.uint8, device="cuda")
        ordered = raw.permute([layout.index(axis) for axis in "LBHNC"])
        caches.append({f"layers.{n}": ordered[n].view(dtype) for n in range(layers)})
    torch.cuda.synchronize()
    return Engine(node, caches, dict.fromkeys(caches[0], LayerSpec(0, block, heads)))


def through_the_workers(first, second):
    theirs, ours = engine(first, "LBNHC"), engine(second, "LBHNC", block=64)
    source, destination, heard = theirs.allocate(8000, [0]), ours.allocate(8000, [0]), queue.SimpleQueue()
    producer, consumer = (
        Producer(first, {}, 60, lambda _, reason: heard.put(reason)),
        Consumer(second, {}, 0, heard.put),
    )
    producer.use(theirs.pools[0])
    consumer.pool, lease = ours.pools[0], secrets.token_hex(16)
    consumer.claim("r", Ticket((first.url,), lease, 1), "digest")
    consumer.load(Load("r", destination, range(8000)))
    producer.offer(Offer(lease, 1, source, "digest"))
    assert heard.get(timeout=60).receipt.path.transport == "cuda-ipc"
    consumer.release("r")
    assert heard.get(timeout=60) == "released"
    for name in ours.specs:
        assert torch.equal(ours.read(0, name, destination, range(8000)), theirs.read(0, name, source, range(8000)))


with farbuf.open() as first, farbuf.open() as second:
    kinds = [({}, {}), ({"ranks": 2}, {"block": 64}), ({"block": 64}, {"ranks": 4})]
    cases = [
        (a, b, *kind) for a, b in itertools.product(("LBNHC", "LBHNC", "BLNHC", "BLHNC"), repeat=2) for kind in kinds
    ]
    mla, fp8 = {"heads": 1, "channels": 576}, {"dtype": torch.float8_e4m3fn}
    cases += [("LBNHC", "LBNHC", mla | {"ranks": 2}, mla), ("LBHNC", "LBHNC", fp8, fp8 | {"ranks": 2})]
    for (a, b, theirs, ours), transport in itertools.product(cases, ("cuda-ipc", "tcp")):
        assert_moves(engine(first, a, **theirs), engine(second, b, **ours), range(128, 4000), transport=transport)
    through_the_workers(first, second)
    print(f"{2 * len(cases) + 1} cases passed on {torch.cuda.get_device_name()}")
