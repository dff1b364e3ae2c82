"""Ctrl-C, exceptions from signal handlers, and handlers that call farbuf, at every point of a call."""

import contextlib
import itertools
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from interrupts import interrupt_everywhere, run_with_handler
from support import MiB, event_of, eventually, fails, frozen, has_room, noise, open_node, shared

import farbuf

# A SIGALRM handler often raises TimeoutError. It is an OSError, so it could be mistaken for a socket's error.
KINDS = pytest.mark.parametrize("kind", [KeyboardInterrupt, TimeoutError])


@pytest.fixture
def node():
    with farbuf.open() as opened:
        yield opened


def assert_works(node):
    source, word = node.alloc(2), bytearray(2)
    source.bytes()[:] = b"ok"
    node.copy(source, word)
    node.start_copy(word, source).result()
    source.free()
    assert word == b"ok"


CALLS = {
    "copy": lambda node, region, remote: node.copy(region, remote),
    "staged copy": lambda node, region, remote: node.copy(bytes(64), remote),
    "start_copy": lambda node, region, remote: node.start_copy(region, remote).result(),
    "staged start_copy": lambda node, region, remote: node.start_copy(bytes(64), remote).wait(),
    "cancel": lambda node, region, remote: node.start_copy(remote, region).cancel(),
    "alloc and free": lambda node, region, remote: node.alloc(8).free(),
    "mapping": lambda node, region, remote: node.alloc(8).bytes(),
    "share and revoke": lambda node, region, remote: node.share(region).revoke(),
    "lookup": lambda node, region, remote: node.lookup(f"far://{remote.peer}/{remote.name}").size,
}


@KINDS
@pytest.mark.parametrize("name", CALLS)
def test_an_interrupt_reaches_the_caller_and_the_node_serves_on(node, other, name, kind):
    region, (_, remote) = node.alloc(64), shared(other, node, 64)
    assert_works(node)
    for _ in interrupt_everywhere(lambda: CALLS[name](node, region, remote), kind):
        node.copy(region, remote)
    assert_works(node)


@pytest.mark.parametrize("name", ["copy", "staged start_copy", "cancel"])
def test_an_exception_may_be_thrown_into_any_thread(node, other, name):
    """Raises in a worker thread, as PyThreadState_SetAsyncExc does, while the main thread uses the node."""
    region, (_, remote) = node.alloc(64), shared(other, node, 64)
    with ThreadPoolExecutor(1) as pool:
        points = pool.submit(list, interrupt_everywhere(lambda: CALLS[name](node, region, remote), SystemExit))
        while not points.done():
            assert_works(node)
    assert points.result()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_an_interrupted_open_leaves_no_thread(serve):
    socket, opened = serve().facts["socket"], []
    before = set(os.listdir("/proc/self/task"))
    assert list(interrupt_everywhere(lambda: opened.append(farbuf.open(socket=socket))))
    for node in opened:
        assert_works(node)
        node.close()
    eventually(lambda: set(os.listdir("/proc/self/task")) <= before)


def test_an_interrupt_never_cuts_a_large_request(node, other):
    region, (_, remote) = node.alloc(64), shared(other, node, 64)
    message = noise(MiB).tobytes()
    for _ in interrupt_everywhere(lambda: node.copy(region, remote, notify=message)):
        node.copy(region, remote)
    assert event_of(other, farbuf.Notification).data == message
    while event := other.next_event(0):
        assert isinstance(event, farbuf.PeerLost) or event.data == message


@pytest.mark.parametrize("staged", [False, True])
@pytest.mark.parametrize("blocking", [True, False])
def test_an_interrupted_copy_is_fenced(node, other, staged, blocking):
    theirs, remote = shared(other, node, 64)
    destination = bytearray(64) if staged else node.alloc(64)
    node.copy(remote, destination, transport="tcp")
    theirs[:] = 7
    started = []

    def copy():
        if not blocking:
            started[:] = [node.start_copy(remote, destination, transport="tcp")]
            return
        try:
            node.copy(remote, destination, transport="tcp", timeout=0.05)
        except farbuf.FarbufError as error:
            if error.code != "TIMEOUT":
                raise

    with frozen(other):
        assert list(interrupt_everywhere(copy))
        assert all(transfer.cancel() for transfer in started)
    node.copy(remote, bytearray(64), transport="tcp")
    assert not np.frombuffer(destination, np.uint8).any()


def test_an_interrupted_share_leaves_its_name_free(node, other):
    region = node.alloc(8)
    for _ in interrupt_everywhere(lambda: node.share(region, name="weights", access="write")):
        assert other.list(node.url) == []
    assert [listing.name for listing in other.list(node.url)] == ["weights"]


def test_an_interrupted_free_can_be_repeated(node, other):
    regions = [node.alloc(8)]
    remote = other.lookup(node.share(regions[0]).url)
    for _ in interrupt_everywhere(lambda: regions[0].free()):
        regions[0].free()
        with fails("STALE"):
            other.copy(remote, bytearray(8))
        regions[0] = node.alloc(8)
        remote = other.lookup(node.share(regions[0]).url)


def test_an_interrupted_create_gives_the_room_back(node):
    with farbuf.open(limits={"memory": "4MiB"}) as owner:
        for _ in interrupt_everywhere(lambda: node.create(f"{owner.url}/draft", "3MiB")):
            eventually(lambda: has_room(node, owner, "3MiB"))


def test_an_interrupted_next_event_loses_no_event(node, other):
    other.notify(node.url, "first")
    other.notify(node.url, "second")
    node.alloc(1)  # a round trip to the node, so both events have arrived
    taken = []

    def take():
        taken[:] = [node.next_event(60)]

    assert list(interrupt_everywhere(take))
    assert [taken[0].data, node.next_event(60).data] == [b"first", b"second"]


@pytest.mark.parametrize("point", [3, 12, 40, 70, 100])
def test_an_interrupted_close_still_closes(node, other, point):
    remote = other.lookup(node.share(node.alloc(8)).url)
    with contextlib.suppress(KeyboardInterrupt):
        run_with_handler(node.close, point, lambda: signal.default_int_handler(signal.SIGINT, None))
    with fails("CLOSED"):
        node.alloc(1)
    with pytest.raises(farbuf.FarbufError):
        other.copy(remote, bytearray(8))


@pytest.mark.parametrize("name", ["copy", "staged copy", "start_copy", "cancel", "share and revoke"])
def test_a_handler_may_call_farbuf(node, other, name):
    region, (_, remote) = node.alloc(64), shared(other, node, 64)
    assert_works(node)
    for point in itertools.count():
        if not run_with_handler(lambda: CALLS[name](node, region, remote), point, lambda: assert_works(node)):
            break
    assert point > 10


PEER_CALLS = {
    "lookup": lambda node, url, draft, **options: node.lookup(url, **options),
    "tensors": lambda node, url, draft, **options: node.tensors(url, **options),
    "map": lambda node, url, draft, **options: node.map(url, **options),
    "create": lambda node, url, draft, **options: node.create(f"{url}-2", 8, **options),
    "list": lambda node, url, draft, **options: node.list(url, **options),
    "remove": lambda node, url, draft, **options: node.remove(url, **options),
    "notify": lambda node, url, draft, **options: node.notify(url, "hello", **options),
    "commit": lambda node, url, draft, **options: draft.commit(**options),
    "discard": lambda node, url, draft, **options: draft.discard(**options),
}


def test_every_call_to_a_peer_takes_a_timeout(node):
    with open_node() as peer:
        url = f"{peer.url}/name"
        draft = node.create(url, 8)
        with frozen(peer):
            for call in PEER_CALLS.values():
                with fails("TIMEOUT", "within"):
                    call(node, url, draft, timeout=0.05)
                with fails("INVALID", "seconds"):
                    call(node, url, draft, timeout=-1)
