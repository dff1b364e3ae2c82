"""Using any library's arrays as a copy's source or destination, as regions and as shares."""

import gc
import weakref

import ml_dtypes
import mlx.core as mx
import numpy as np
import pytest
import torch
from driver_arrays import GpuArray
from support import EMBEDDED, STAGED, eventually, fails, needs_child, needs_embedded, noise, shared

import farbuf


def bytes_of(array):
    if isinstance(array, torch.Tensor):
        return array.contiguous().view(torch.uint8).numpy().tobytes()
    return np.array(array).tobytes()


MAKERS = {
    "numpy": lambda data, _: data.copy(),
    "unaligned": lambda data, _: np.frombuffer(bytearray(b"x" + data.tobytes()), np.float64, offset=1),
    "bfloat16": lambda data, _: data.copy().view(ml_dtypes.bfloat16),
    "float8": lambda data, _: data.copy().view(ml_dtypes.float8_e4m3fn),
    "torch": lambda data, _: torch.from_numpy(data.copy()).view(torch.bfloat16),
    "mlx": lambda data, _: mx.array(data),
    "memmap": lambda data, folder: (data.tofile(folder / "f"), np.memmap(folder / "f", mode="r+"))[1],
    "bytearray": lambda data, _: bytearray(data),
}


@pytest.mark.parametrize("kind", MAKERS)
def test_any_array_is_either_side(node, other, kind, tmp_path):
    theirs, remote = shared(other, node, 4096)
    for seed in (1, 2):  # the second pass reuses the route that the first created
        array = MAKERS[kind](noise(4096, seed), tmp_path)
        assert node.copy(array, remote, transport="tcp").path.host_copies == STAGED
        assert theirs.tobytes() == noise(4096, seed).tobytes()
        theirs[:] = noise(4096, seed + 10)
        assert node.copy(remote, array).path.host_copies == STAGED
        assert bytes_of(array) == theirs.tobytes()


@needs_embedded
@pytest.mark.parametrize("kind", MAKERS)
def test_any_array_is_wrapped_in_place(node, other, kind, tmp_path):
    array = MAKERS[kind](noise(4096), tmp_path)
    with node.wrap(array) as region:
        other.copy(noise(4096, 5), other.lookup(node.share(region, access="write").url))
        assert bytes_of(array) == bytes(region.bytes()) == noise(4096, 5).tobytes()


@needs_embedded
def test_the_receipt_says_that_shm_cannot_reach_an_ordinary_array(node, other):
    _, remote = shared(other, node, 64)
    path = node.copy(noise(64), remote).path
    assert (path.transport, path.host_copies) == ("tcp", 0)
    assert "shm" in [each.transport for each in path.rejected]
    insisted = node.copy(noise(64), remote, transport="shm").path
    assert (insisted.transport, insisted.host_copies) == ("shm", 1)


def test_an_array_over_a_region_is_that_region(node, other):
    theirs, remote = shared(other, node, 100)
    with node.alloc(1000) as region:
        for array in (np.frombuffer(region, np.uint8), torch.from_dlpack(region)):
            assert node.wrap(array) is region
            np.from_dlpack(region)[:] = noise(1000, id(array))
            path = node.copy(array[300:400], remote, zero_copy=True).path
            assert (path.transport, path.host_copies) == ("shm", 0)
            assert theirs.tobytes() == bytes_of(array[300:400])
            assert other.lookup(node.share(array[:10]).url).size == 10


def test_a_read_only_array_is_a_source_only(node, other):
    theirs, remote = shared(other, node, 64)
    array = noise(64)
    array.flags.writeable = False
    node.copy(array, remote)
    assert theirs.tobytes() == array.tobytes()
    with fails("DENIED"):
        node.copy(remote, array)
    with fails("DENIED"):
        node.share(array, access="write")
    if EMBEDDED:
        with node.wrap(array) as region:
            node.copy(remote, node.alloc(64))  # creates a route, so that the next copy tries the fast path
            with fails("DENIED"):
                node.copy(remote, region)
            with fails("DENIED"):
                node.share(region, access="write")


@pytest.mark.parametrize("pick", [np.s_[:, :, 2:6], np.s_[::2], np.s_[::-1, 1:4], np.s_[1:, ::2, :4]])
def test_strided_arrays_whose_rows_are_runs(node, other, pick):
    whole = noise(4 * 5 * 8 * 4).view(np.float32).reshape(4, 5, 8)
    theirs, remote = shared(other, node, whole[pick].nbytes)
    for _ in range(2):
        node.copy(whole[pick], remote)
        assert theirs.tobytes() == whole[pick].tobytes()
        filled, expected = np.zeros_like(whole), np.zeros_like(whole)
        expected[pick] = whole[pick]
        node.copy(remote, filled[pick])
        assert filled.tobytes() == expected.tobytes()
    if EMBEDDED:
        with node.wrap(whole[pick]) as region:
            assert region.size == remote.size
            assert node.equal(region, remote)


def tied_model(seed):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Embedding(50, 8), torch.nn.Linear(8, 50), torch.nn.LayerNorm(50))
    model[1].weight = model[0].weight
    return model


def test_state_dicts_and_iterables(node, other):
    trained, fresh = tied_model(1), tied_model(2)
    theirs, remote = shared(other, node, sum(each.nbytes for each in trained.state_dict().values()))
    node.copy(trained.state_dict(), remote)
    assert theirs.tobytes() == b"".join(map(bytes_of, trained.state_dict().values()))
    node.copy(remote, fresh.state_dict())
    assert all(map(torch.equal, fresh.parameters(), trained.parameters()))

    third = tied_model(3)
    node.copy(trained.parameters(), (each.data for each in third.parameters()))
    assert all(map(torch.equal, third.parameters(), trained.parameters()))


def test_two_dicts_are_matched_by_name(node):
    source, destination = {"a": noise(8, 1), "b": noise(8, 2)}, {"b": noise(8, 3), "a": noise(8, 4)}
    node.copy(source, destination)
    assert all(np.array_equal(source[name], destination[name]) for name in source)
    with fails("INVALID", "only one side has b, c"):
        node.copy(source, {"a": noise(8), "c": noise(8)})


@needs_embedded
def test_a_share_keeps_its_arrays_until_it_ends(node, other):
    for end in (lambda share, _: share.revoke(), lambda _, remote: remote.release()):
        arrays = {"a": noise(100, 1), "b": noise(28, 2)}
        alive = weakref.ref(arrays["a"])
        share = node.share(arrays, ttl=600)
        del arrays
        gc.collect()
        remote = other.lookup(share.url)
        assert [part.size for part in remote.parts] == [100, 28]
        assert other.equal(remote.parts[0], noise(100, 1))
        assert alive() is not None
        end(share, remote)
        eventually(lambda alive=alive: alive() is None)


@needs_child
def test_a_node_in_another_process_says_what_it_cannot_reach(node):
    for array in (noise(8), torch.zeros(4), b"abc"):  # `wrap` must fail rather than copy the array
        with fails("NO_PATH", "embedded node") as caught:
            node.wrap(array)
        assert "straight to copy" in str(caught.value)
    with fails("INVALID", "embedded node"):
        node.share(noise(8))
    with fails("DENIED", "own process"):
        node.adopt(farbuf.Export(memory="host", type="address", address=4096, size=8))


@needs_embedded
def test_gpu_arrays_need_no_wrap(node, other, cuda):
    theirs, remote = shared(other, node, 5000)
    theirs[:] = noise(5000)
    for array in (GpuArray.allocate(5000), GpuArray.in_segments(1).part(8, 5000)):
        node.copy(remote, array)
        assert array.read().tobytes() == theirs.tobytes()
        with node.share([array]) as share:
            assert other.equal(other.lookup(share.url), theirs)


@needs_embedded
def test_gpu_memory_that_no_other_process_can_map_takes_another_path(node, other, cuda):
    with node.wrap(GpuArray.in_segments(1, exportable=False)) as region:
        theirs = other.alloc(region.size, memory="cuda:0")
        path = other.copy(other.lookup(node.share(region).url), theirs).path
        assert path.transport == "tcp"
        assert "cuda-ipc" in [each.transport for each in path.rejected]
