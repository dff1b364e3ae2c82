"""Tests timeouts, cancellation, closed event loops, forks, finalizers, close() from another thread, and exit."""

import asyncio
import gc
import itertools
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from subprocess import DEVNULL, PIPE

import numpy as np
import pytest
from support import MiB, eventually, fails, frozen, process_ids, run, shared

import farbuf


@pytest.fixture(params=itertools.product(["region", "array"], ["shm", "tcp"]), ids="-".join)
def stuck(request, node, other):
    """Yields `read(copy=node.start_copy, **options)`, a function that uses `copy` to read from a suspended peer.

    After the test, the fixture resumes the peer and checks that none of those reads delivered a byte.
    """
    sort, transport = request.param
    theirs, remote = shared(other, node, MiB)
    destination = node.alloc(MiB) if sort == "region" else bytearray(MiB)
    node.copy(remote, destination, transport=transport)
    theirs[:] = 7
    with frozen(other):
        yield lambda copy=node.start_copy, **options: copy(remote, destination, transport=transport, **options)
    node.copy(remote, bytearray(MiB), transport=transport)
    assert not np.frombuffer(destination, np.uint8).any()


def test_cancel(stuck):
    transfers = [stuck() for _ in range(6)]
    assert not transfers[0].wait(0.1)
    for transfer in reversed(transfers):
        assert transfer.cancel()
        assert transfer.done()
        with fails("ABORTED") as caught:
            transfer.result()
        assert caught.value.fenced


def test_timeout(node, stuck):
    with fails("TIMEOUT") as caught:
        stuck(node.copy, timeout=0.1)
    assert caught.value.fenced


def test_keyboard_interrupt(node, stuck):
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    with pytest.raises(KeyboardInterrupt):
        stuck(node.copy)
    signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize("steps", range(3))
@pytest.mark.parametrize("cancels", [1, 3])
def test_a_task_is_cancelled_at_any_step(stuck, steps, cancels):
    async def main():
        task = asyncio.ensure_future(transfer := stuck())
        for _ in range(steps):
            await asyncio.sleep(0)
        for _ in range(cancels):
            task.cancel()
            await asyncio.sleep(0)
        with pytest.raises(asyncio.CancelledError):
            await task
        assert transfer.done()

    asyncio.run(main())


@pytest.mark.parametrize("seconds", [0, 0.1])
def test_wait_for_runs_out_of_time(stuck, seconds):
    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(transfer := stuck(), seconds)
        assert transfer.done()

    asyncio.run(main())


def test_a_cancelled_gather(stuck):
    async def main():
        transfers = [stuck() for _ in range(6)]
        gathered = asyncio.gather(*transfers, return_exceptions=True)
        gathered.cancel()
        with pytest.raises(asyncio.CancelledError):
            await gathered
        assert all(transfer.done() for transfer in transfers)

    asyncio.run(main())


async def awaiting(transfer):
    await transfer


def test_a_coroutine_that_is_closed_with_its_loop(stuck):
    async def first_step():
        coroutine.send(None)

    coroutine = awaiting(transfer := stuck())
    asyncio.run(first_step())
    coroutine.close()
    assert transfer.done()


def test_several_tasks_await_one_transfer(node):
    async def main():
        transfer = node.start_copy(node.alloc(8), node.alloc(8))
        return await asyncio.gather(asyncio.ensure_future(transfer), asyncio.ensure_future(transfer))

    assert [receipt.bytes for receipt in asyncio.run(main())] == [8, 8]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "act",
    [farbuf.Transfer.result, farbuf.Transfer.wait, farbuf.Transfer.cancel, lambda it: asyncio.run(awaiting(it))],
    ids=["result", "wait", "cancel", "await"],
)
def test_a_forked_child_is_refused_and_the_parent_goes_on(stuck, act):
    transfer = stuck()
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            with fails("CLOSED", "parent"):
                act(transfer)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert not transfer.done()
    assert transfer.cancel()


def test_a_finalizer_may_call_farbuf_on_any_thread(node):
    """The garbage collector runs on whichever thread allocates, including farbuf's own threads."""
    finished = []

    class Request:
        def __init__(self):
            self.region = node.alloc(8)
            self.share = node.share(self.region)

        def __del__(self):
            node.start_copy(bytes(8), self.region).cancel()
            self.share.revoke()
            self.region.free()
            finished.append(threading.get_ident())

    def drop_one_elsewhere(*_):
        if threading.get_ident() != me:
            del requests[-1:]

    source, destination = node.alloc(8), node.alloc(8)
    before, me = gc.get_threshold(), threading.get_ident()
    requests = [Request() for _ in range(40)]
    gc.callbacks.append(drop_one_elsewhere)
    gc.set_threshold(1, 1 << 30, 1 << 30)
    try:
        while requests:
            transfers = [node.start_copy(source, destination) for _ in range(20)]
            assert all(transfer.result().bytes == 8 for transfer in transfers)
    finally:
        gc.set_threshold(*before)
        gc.callbacks.remove(drop_one_elsewhere)
    eventually(lambda: len(finished) == 40)
    assert me not in finished


def test_threads_close_a_node_that_others_are_using(other):
    node = farbuf.open()
    region, (_, remote) = node.alloc(64), shared(other, node, 64)
    uses = [
        lambda: node.copy(region, remote),
        lambda: node.copy(bytes(64), remote),
        lambda: node.start_copy(bytes(64), remote).result(),
        lambda: node.alloc(8).bytes(),
        lambda: node.share(region),
        lambda: node.lookup(f"{other.url}/{remote.name}"),
        lambda: node.next_event(0.001),
    ]
    busy = set()

    def repeat(use):
        with pytest.raises(farbuf.FarbufError) as caught:
            while True:
                use()
                busy.add(use)
        return caught.value.code

    with ThreadPoolExecutor(len(uses) + 3) as pool:
        users = [pool.submit(repeat, use) for use in uses]
        eventually(lambda: len(busy) == len(uses))
        for closing in [pool.submit(node.close) for _ in range(3)]:
            closing.result(60)
        assert {user.result(60) for user in users} <= {"CLOSED", "STALE", "ABORTED"}


def test_the_interpreter_exits_with_copies_in_flight(other):
    program = """
import contextlib, signal, threading
node = farbuf.open(timeouts={"stall": 3600, "peer": 3600, "fence": 0.2})
remote, region = node.lookup(sys.argv[1]), node.alloc(64)
node.copy(remote, bytearray(64), transport="tcp")
os.kill(int(sys.argv[2]), signal.SIGSTOP)
def copy():
    with contextlib.suppress(farbuf.FarbufError):
        node.copy(remote, region, transport="tcp")
threading.Thread(target=copy, daemon=True).start()
for destination in (region, *(bytearray(64) for _ in range(6))):
    node.start_copy(remote, destination, transport="tcp")
"""
    try:
        assert run(program, other.share(other.alloc(64)).url, process_ids[other]).stderr == ""
    finally:
        os.kill(process_ids[other], signal.SIGCONT)


@pytest.mark.parametrize(
    "ending",
    [
        "sys.exit(3)",
        "raise KeyboardInterrupt",
        "os._exit(0)",
        "os.kill(os.getpid(), signal.SIGTERM)",
        "os.execvp('sleep', ['sleep', '600'])",
    ],
)
def test_shares_end_however_the_program_does(serve, node, ending):
    program = f"""
import os, signal, sys, farbuf
node = farbuf.open(socket=sys.argv[1])
print(node.share(node.alloc(8), name="weights").url, flush=True)
sys.stdin.read()
{ending}
"""
    line = [sys.executable, "-c", program, serve().facts["socket"]]
    with subprocess.Popen(line, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, text=True) as child:
        try:
            remote = node.lookup(url := child.stdout.readline().strip())
            child.stdin.close()
            eventually(lambda: not node.list(url))
            with fails("STALE"):
                node.copy(remote, bytearray(8))
        finally:
            child.kill()


def test_a_thread_copies_after_the_main_one_has_ended():
    program = """
import threading
node = farbuf.open()
node.start_copy(b"ab", bytearray(2)).result()
def late():
    threading.main_thread().join()
    print(node.start_copy(b"ab", bytearray(2)).result().bytes)
threading.Thread(target=late).start()
"""
    done = run(program)
    assert (done.stdout, done.stderr) == ("2\n", "")
