"""These tests need libcuda: NVIDIA's, or the stand-in that `npm run test:all` puts on the library path."""

import os
import weakref

import numpy as np
import pytest
from driver_arrays import SEGMENT, GpuArray, new_stream
from support import MiB, eventually, fails, needs_embedded, noise, shared

import farbuf

pytestmark = pytest.mark.usefixtures("cuda")

STAND_IN = not os.environ.get("FARBUF_TEST_GPU")
needs_stand_in = pytest.mark.skipif(not STAND_IN, reason="it controls or traces the stand-in libcuda")
SORTS = {"plain": lambda: GpuArray.allocate(3 * SEGMENT), "segments": lambda: GpuArray.in_segments(3)}


@pytest.mark.parametrize("transport", ["cuda-ipc", "tcp"])
@pytest.mark.parametrize("sort", SORTS)
def test_parts_of_one_allocation_arrive_and_their_neighbours_are_untouched(node, other, sort, transport):
    source, destination = SORTS[sort](), SORTS[sort]()
    parts = [(1, 7), (512, 100), (SEGMENT - 3, SEGMENT + 9), (3 * SEGMENT - 5, 5)]
    whole = node.wrap(source)
    node.copy(data := noise(source.size), whole)
    assert np.array_equal(source.read(), data)

    remote = node.lookup(other.share([other.wrap(destination.part(*it)) for it in parts], access="write").url)
    receipt = node.copy([node.wrap(source.part(*it)) for it in parts], remote, transport=transport)
    expected = np.zeros_like(data)
    for offset, size in parts:
        expected[offset : offset + size] = data[offset : offset + size]
    assert np.array_equal(destination.read(), expected)
    assert (receipt.path.host_copies == 0) == (transport == "cuda-ipc")


@pytest.mark.parametrize("sort", ["GpuArray.allocate(140 << 20)", "GpuArray.in_segments(70)"])
def test_maps_another_process_s_live_tensor(node, start_peer, sort):
    peer = start_peer()
    url = peer.run(
        "from driver_arrays import *",
        f"array = {sort}.part(9, 139 << 20)",
        "node.share(node.wrap(array), access='write').url",
    )
    with node.map(url) as mapped:
        assert mapped.__dlpack_device__() == (2, 0)
        node.copy(b"xyz", mapped.slice(mapped.size - 3))
        tail = GpuArray(mapped.address + mapped.size - 3, 3)
        assert tail.read().tobytes() == b"xyz"
        tail.part(1, 1).cleared()
        assert peer.run("array.part(array.size - 3, 3).read().tobytes()") == b"x\0z"


def test_arrays_of_several_allocations_are_published_again_and_again(node, other):
    weights, mine = ({name: make() for name, make in SORTS.items()} for _ in range(2))
    with other.follow(f"{node.url}/arrays", mine) as follower:
        for step in range(3):
            for seed, array in enumerate(weights.values(), 2 * step):
                with node.wrap(array.part(8, 1000)) as changed:
                    node.copy(noise(1000, seed), changed)
            node.publish("arrays", weights)
            follower.next(timeout=60).apply()
            assert all(np.array_equal(mine[name].read(), weights[name].read()) for name in weights)


def test_wrap_keeps_the_array_until_the_region_is_freed(node):
    array = GpuArray.allocate(64)
    region, alive = node.wrap(array), weakref.ref(array)
    del array
    assert alive() is not None
    region.free()
    assert alive() is None


def test_refuses_what_it_cannot_alias(node):
    array = GpuArray.allocate(SEGMENT)
    if not node.embedded:
        with fails("DEVICE", "TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC"):
            node.wrap(GpuArray.in_segments(1, exportable=False))
        with fails("INVALID", "wrap"):
            node.copy(array, bytearray(SEGMENT))
    with fails("OUT_OF_RANGE"):
        node.wrap(array.part(8, SEGMENT))
    with fails("INVALID", "empty"):
        node.wrap(array.part(0, 0))
    with fails("NO_PATH", "from_dlpack"):
        node.alloc(8, memory="cuda:0").bytes()


@needs_stand_in
def test_freed_memory_stays_allocated_while_a_tensor_uses_it(monkeypatch):
    monkeypatch.setenv("FAKE_CUDA_MEMORY", str(6 * MiB))
    with farbuf.open(embedded=False) as small:  # a new process, since the stand-in reads its environment once
        region = small.alloc(4 * MiB, memory="cuda:0")
        small.copy(b"kept", region.slice(0, 4))
        capsule, array = region.__dlpack__(), GpuArray(region.address, 4)
        region.free()
        with fails("OUT_OF_MEMORY"):
            small.alloc(4 * MiB, memory="cuda:0")
        assert array.read().tobytes() == b"kept"
        del capsule
        assert small.alloc(4 * MiB, memory="cuda:0").size == 4 * MiB


@needs_stand_in
@pytest.mark.parametrize(
    ("sort", "release"), [("GpuArray.allocate(64)", "ipc-close"), ("GpuArray.in_segments(2)", "addresses-freed")]
)
def test_the_node_unmaps_a_killed_client_s_tensors(serve, start_peer, tmp_path, sort, release):
    trace = tmp_path / "trace"
    peer = start_peer(socket=serve(env={**os.environ, "FAKE_CUDA_TRACE": str(trace)}).facts["socket"])
    peer.run("from driver_arrays import *", f"node.wrap({sort}).size")
    assert release not in trace.read_text()
    peer.kill()
    eventually(lambda: release in trace.read_text())


@needs_stand_in
class TestStreams:
    """The stand-in runs a stream's work only once someone waits for it."""

    @pytest.fixture
    def filling(self, node, other):
        array, stream = GpuArray.allocate(64), new_stream()
        region = node.wrap(array)
        array.fill(5, stream)
        return region, *shared(other, node, 64), stream.value

    def test_a_copy_waits_unless_told_not_to(self, node, filling):
        region, theirs, remote, stream = filling
        node.copy(region, remote, stream=False)
        assert not theirs.any()
        node.copy(region, remote, stream=stream)
        assert (theirs == 5).all()

    def test_a_share_waits(self, node, other, filling):
        region, _, _, stream = filling
        other.copy(other.lookup(node.share(region, stream=stream).url), seen := bytearray(64))
        assert seen == bytes([5]) * 64

    def test_a_waiting_transfer_can_time_out_or_be_cancelled(self, node, filling, monkeypatch):
        region, theirs, remote, stream = filling
        monkeypatch.setenv("FAKE_CUDA_STALLED", "1")
        patient, cancelled = (node.start_copy(region, remote, stream=stream) for _ in range(2))
        with fails("TIMEOUT", "CUDA stream"):
            node.start_copy(region, remote, stream=stream, timeout=0.05).result()
        assert cancelled.cancel()
        assert not patient.done() and not theirs.any()
        monkeypatch.setenv("FAKE_CUDA_STALLED", "0")
        patient.result()
        assert (theirs == 5).all()


@needs_embedded
def test_a_tensor_over_gpu_memory_outlives_an_embedded_node():
    with farbuf.open() as private:
        region = private.alloc(MiB, memory="cuda:0")
        private.copy(b"kept", region.slice(0, 4))
        capsule, array = region.__dlpack__(), GpuArray(region.address, 4)
    assert array.read().tobytes() == b"kept"
    del capsule
