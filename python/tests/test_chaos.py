"""Runs programs that make random copies, fork, receive Ctrl-C and abandon transfers. Each exits during a copy."""

import os

import numpy as np
import pytest
from support import MiB, noise, run

PROGRAM = """
import gc, os, random, signal, sys, threading, time
import farbuf, numpy as np

url, inbox_url, seed = sys.argv[1:]
random.seed(seed)
node = farbuf.open(private=True)
remote, inbox = node.lookup(url), node.lookup(inbox_url)
truth = np.empty(remote.size, np.uint8)
node.copy(remote, truth, verify=True)
is_armed, interrupts, cancelled = False, 0, []

def on_interrupt(*_):
    global is_armed
    if is_armed:
        is_armed = False
        raise KeyboardInterrupt

def press():
    while True:
        time.sleep(random.random() * 0.004)
        os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, on_interrupt)
threading.Thread(target=press, daemon=True).start()
for step in range(int(os.environ.get("FARBUF_CHAOS_COPIES", 600))):
    size = random.choice([1, 4096, 300_000, remote.size // 2])
    offset, landed = random.randrange(remote.size - size), np.zeros(size, np.uint8)
    source, options = remote.slice(offset, size), {"transport": random.choice(["shm", "tcp", "tls"])}
    action = random.choices(["copy", "cancel", "drop", "fork"], [60, 20, 19, 1])[0]
    if action == "copy":
        try:
            is_armed = True
            node.copy(source, landed, **options)
            is_armed = False
            assert np.array_equal(landed, truth[offset : offset + size])
        except KeyboardInterrupt:
            interrupts += 1
            landed[:] = 0
            cancelled.append(landed)
    elif action == "cancel":
        node.start_copy(source, landed, **options).cancel()
        landed[:] = 0
        cancelled.append(landed)
    elif action == "drop":
        node.start_copy(source, landed, **options)
        del landed
        gc.collect(0)
        cancelled.append(np.zeros(size, np.uint8))  # reuses the dropped array's memory if it was freed too early
    else:
        transfer = node.start_copy(source, landed, **options)
        if (child := os.fork()) == 0:
            sys.exit(0)
        transfer.result()
        assert np.array_equal(landed, truth[offset : offset + size]) and os.waitpid(child, 0)[1] == 0
    if len(cancelled) > 20:
        assert not cancelled.pop(0).any(), "a byte landed after its fence"
signal.signal(signal.SIGINT, signal.SIG_IGN)
print(interrupts)
for _ in range(8):
    node.start_copy(truth, inbox, transport="tcp")
"""


@pytest.mark.parametrize("seed", [os.urandom(4).hex()])
def test_no_wrong_byte_no_late_byte_and_a_clean_exit(other, seed):
    with other.alloc(16 * MiB) as region, other.alloc(16 * MiB) as inbox:
        region.bytes()[:] = noise(16 * MiB) | 1
        urls = [other.share(region).url, other.share(inbox, access="write").url]
        assert int(run(PROGRAM, *urls, seed, timeout=None).stdout) > 0
        np.from_dlpack(inbox)[:] = 0
        assert other.equal(inbox, np.zeros(16 * MiB, np.uint8))
