import gc
import hashlib
import mmap
import os
import weakref

import numpy as np
import pytest
import torch
from support import MiB, fails, noise, run

import farbuf


def test_torch_numpy_and_the_buffer_protocol_see_the_same_memory(node):
    region = node.alloc(4096)
    tensor = torch.from_dlpack(region).view(torch.bfloat16)
    arrays = [np.from_dlpack(region), np.asarray(region), np.frombuffer(region, np.uint8)]
    node.copy(torch.full((2048,), 1.5, dtype=torch.bfloat16), region)
    assert tensor.eq(1.5).all()
    for value, each in enumerate(arrays):
        each[:] = value
        assert all((seen == value).all() for seen in (*arrays, tensor.view(torch.uint8)))
    assert hashlib.sha256(region).digest() == hashlib.sha256(bytes([2]) * 4096).digest()
    assert tensor.data_ptr() == region.address
    assert torch.from_dlpack(region.__dlpack__()).data_ptr() == region.address
    assert np.from_dlpack(node.alloc(0)).size == 0


def test_mlx_reads_and_is_written(node):
    mx = pytest.importorskip("mlx.core")
    region = node.alloc(24)
    node.copy((mx.arange(12) * 0.5).astype(mx.bfloat16).reshape(3, 4), region)
    halves = [i / 2 for i in range(12)]
    assert torch.from_dlpack(region).view(torch.bfloat16).tolist() == halves
    node.copy(region, target := mx.zeros((3, 4), mx.bfloat16))
    assert target.flatten().tolist() == mx.array(region.bytes()).view(mx.bfloat16).tolist() == halves
    with fails("INVALID", "not contiguous"):
        node.copy(target.T, region)


def test_tinygrad_aliases_a_region(node):
    tinygrad = pytest.importorskip("tinygrad")
    region = node.alloc(16)
    tensor = tinygrad.Tensor.from_blob(region.address, (4,), dtype=tinygrad.dtypes.int32, device="CPU")
    node.copy(np.arange(4, dtype=np.int32), region)
    assert tensor.tolist() == [0, 1, 2, 3]


def test_a_tensor_outlives_its_region_and_then_the_memory_goes(node):
    region = node.alloc(MiB)
    tensor = torch.from_dlpack(region)
    unused = region.__dlpack__()
    mapping = weakref.ref(region._mapping)
    region.free()
    region.free()
    assert tensor.fill_(3).sum() == 3 * MiB
    for use in (region.bytes, region.__dlpack__, lambda: node.copy(region.slice(0, 1), bytearray(1))):
        with fails("STALE"):
            use()
    del tensor
    node.alloc(1).free()
    assert mapping() is not None
    del unused
    node.alloc(1).free()
    assert mapping() is None


def test_an_array_can_die_during_an_exception_or_at_exit():
    done = run("""
        import numpy
        region = farbuf.open().alloc(8)
        kept = numpy.from_dlpack(region)
        try:
            numpy.from_dlpack(region)[99]
        except IndexError:
            print("caught")
    """)
    assert (done.stdout, done.stderr) == ("caught\n", "")


@pytest.mark.parametrize("offset", [0, 8192, 5000])
def test_maps_a_live_share(node, other, offset):
    region = other.alloc(MiB)
    theirs = np.from_dlpack(region)[offset : offset + 100]
    with node.map(other.share(region.slice(offset, 100), access="write").url) as mapped:
        ours = torch.from_dlpack(mapped)
        theirs[:] = noise(100)
        assert np.array_equal(ours, noise(100))
        assert np.array_equal(np.asarray(mapped), noise(100))
        ours[:] = 9
        assert (theirs == 9).all()


def test_a_read_only_mapping_cannot_change_its_owner(node, other):
    region = other.alloc(64)
    mapped = node.map(other.share(region).url)
    region.bytes()[0] = 5
    assert mapped.read_only and mapped.bytes().readonly and not np.from_dlpack(mapped).flags.writeable
    tensor = torch.from_dlpack(mapped)
    assert tensor[0] == 5
    tensor[0] = 6
    assert region.bytes()[0] == 5


def test_a_third_party_can_add_an_exporter(node, tmp_path):
    class Mapped:
        def __init__(self):
            self.file = (tmp_path / "pages").open("w+b")
            self.file.truncate(8192)
            self.pages = mmap.mmap(self.file.fileno(), 8192)

    @farbuf.register_exporter
    def export(array):
        if type(array).__name__ == "Mapped":
            return farbuf.Export(memory="host", type="fd", fd=os.dup(array.file.fileno()), offset=100, size=5)

    array = Mapped()
    region = node.wrap(array)
    node.copy(b"hello", region)
    assert array.pages[99:106] == b"\0hello\0"
    array.file.close()
    alive = weakref.ref(array)
    del array
    gc.collect()
    assert alive() is not None
    region.free()
    assert alive() is None
