"""Invalid arguments, and the error codes and messages that they produce."""

import math
import os
import signal

import numpy as np
import pytest
from support import EMBEDDED, MiB, event_of, eventually, fails, has_room, noise, shared

import farbuf

SIZES = pytest.mark.parametrize("size", [64, 9 * MiB])


@pytest.mark.parametrize(
    "value",
    [2**63 + 1, -(2**53) - 1, math.nan, math.inf, -0.0, {1: "a"}, {None: "a"}, (2**63 + 1,), b"a", {1}],
    ids=repr,
)
def test_meta_that_would_change_is_refused(node, other, value):
    with fails("INVALID", r"meta\['deep'\]\[0\]"):
        node.share(node.alloc(1), meta={"deep": [value]})
    with fails("INVALID", r"meta\['deep'\]\[0\]"):
        node.create(f"{other.url}/refused", 1, meta={"deep": [value]})


def test_meta_arrives_exactly(node, other):
    meta = {"n": [2**53 - 1, 1 - 2**53, 0.1, 5e-324, 1e300, 1.2345678901234567e20], "9223372036854775809": "-0 \0 ü"}
    assert node.lookup(other.share(other.alloc(1), meta=meta).url).meta == meta
    assert node.lookup(other.share(other.alloc(1), meta=np.zeros((2, 3)).shape).url).meta == [2, 3]


def test_errors_about_times_speak_of_seconds(node):
    for ttl in (0, -1, math.nan, "1"):
        with fails("INVALID", "ttl must be a positive number of seconds"):
            node.share(node.alloc(1), ttl=ttl)
    for stall in (0, 1e-5, 1e9):
        with fails("CONFIG", r"timeouts\.stall must be from 0\.001 seconds"):
            farbuf.open(timeouts={"stall": stall})


@SIZES
@pytest.mark.parametrize("sorts", ["view view", "array array", "view array", "array view"])
def test_a_source_that_overlaps_its_destination_is_refused(node, size, sorts):
    region = node.alloc(size + 1)
    array = np.frombuffer(region, np.uint8)
    array[:] = noise(size + 1)
    source, destination = (
        region.slice(at, size) if sort == "view" else array[at : at + size] for at, sort in enumerate(sorts.split())
    )
    with fails("INVALID", "overlap"):
        node.copy(source, destination)
    assert np.array_equal(array, noise(size + 1))


@SIZES
def test_overlap_is_refused_in_lists(node, size):
    array, region = np.zeros(size, np.uint8), node.alloc(size)
    with fails("INVALID", "overlap"):
        node.copy(noise(2 * size), [array, array])
    with fails("INVALID", "overlap"):
        node.copy([noise(size), region], [region, array])
    assert not array.any() and not np.from_dlpack(region).any()
    node.copy(array[: size // 2], array[size // 2 :])


@pytest.mark.parametrize("size", [0, 64, 9 * MiB])
def test_a_staged_copy_is_refused_before_any_byte_moves(node, other, size):
    destination, freed, foreign = np.zeros(size, np.uint8), node.alloc(8), other.alloc(8)
    kept = freed.slice(0, 0)
    for _ in range(2):  # the node caches a view on its second use
        node.copy(kept, bytearray())
    freed.free()
    for code, last, options in (
        ("STALE", freed.slice(0, 0), {}),
        ("STALE", kept, {}),
        ("INVALID", foreign.slice(0, 0), {}),
        ("INVALID", b"", {"notify": "nobody"}),
        # These two cases fail only if the array is staged. An embedded node does not stage arrays.
        *([] if EMBEDDED else [("NO_PATH", b"", {"zero_copy": True}), ("TIMEOUT", b"", {"timeout": 0})]),
    ):
        with fails(code):
            node.copy([noise(size), last], destination, **options)
        assert not destination.any()


@SIZES
def test_a_staged_copy_notifies_every_peer(node, other, size):
    with farbuf.open() as third:
        (_, first), (_, second) = shared(other, node, size), shared(third, node, size)
        node.copy(noise(3 * size), [first, second, bytearray(size)], notify="done")
        for owner, remote in ((other, first), (third, second)):
            assert event_of(owner, farbuf.Notification) == (node.name, remote.name, b"done")


def test_a_dropped_draft_is_freed_while_its_client_is_idle(node, other):
    with farbuf.open(limits={"memory": "4MiB"}) as owner:
        draft = node.create(f"{owner.url}/first", "3MiB")
        assert not has_room(other, owner, "3MiB")
        del draft
        eventually(lambda: has_room(other, owner, "3MiB"))


def test_a_client_that_is_dropped_for_unread_messages_is_told_so(serve, start_peer, node):
    peer = start_peer(socket=serve().facts["socket"])
    url = peer.run("node.url")
    os.kill(peer.process.pid, signal.SIGSTOP)
    for _ in range(132):
        node.notify(url, bytes(4 * MiB))
    os.kill(peer.process.pid, signal.SIGCONT)
    with fails("LIMIT", "dropped this process"):
        peer.run("while True: node.next_event()", "None")
