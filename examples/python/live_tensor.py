"""Two processes on one machine use one tensor, with no copy. Notifications say whose turn it is.

python live_tensor.py        the producer, which starts the consumer
"""

import subprocess
import sys

import torch

import farbuf

STEPS = 3


def as_tensor(region, meta):
    return torch.from_dlpack(region).view(getattr(torch, meta["dtype"])).view(meta["shape"])


def hand_over(node, tensor, peer, message):
    if tensor.is_cuda:
        torch.cuda.synchronize()  # finish our kernels before the other process starts its own
    node.notify(peer, message)


def wait_for_turn(node):
    event = node.next_event(timeout=120)
    if not isinstance(event, farbuf.Notification):
        sys.exit(f"the other process has gone: {event}")
    return event


def produce(node):
    meta = {"dtype": "bfloat16", "shape": [16, 4096]}
    region = node.alloc(16 * 4096 * 2, memory="cuda:0" if torch.cuda.is_available() else "host")
    activations = as_tensor(region, meta)
    with subprocess.Popen([sys.executable, __file__, node.share(region, access="write", meta=meta).url]):
        consumer = wait_for_turn(node).peer
        for step in range(1, STEPS + 1):
            activations.fill_(step)
            hand_over(node, activations, consumer, "filled")
            wait_for_turn(node)
            print(f"wrote {step} and found {activations.mean().item():g} in {region.memory} memory")


def consume(node, url):
    remote = node.lookup(url)
    activations = as_tensor(node.map(url), remote.meta)
    node.notify(remote.peer, "ready")
    for _ in range(STEPS):
        wait_for_turn(node)
        activations.mul_(10)
        hand_over(node, activations, remote.peer, "scaled")


if __name__ == "__main__":
    # Each process opens its own node: clients of a shared node would also receive their own notifications.
    with farbuf.open(private=True) as node:
        if len(sys.argv) > 1:
            consume(node, sys.argv[1])
        else:
            produce(node)
