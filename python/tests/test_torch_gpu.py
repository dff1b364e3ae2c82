import os
import signal

import pytest
import torch
from support import MiB, eventually, fails

import farbuf

pytestmark = pytest.mark.skipif(not os.environ.get("FARBUF_TEST_GPU"), reason="it needs a real GPU: FARBUF_TEST_GPU=1")

SIX = "[(3 + 1000 * i, 3 + 1000 * i + 17 * (i + 1)) for i in range(6)]"


def free_bytes():
    return torch.cuda.mem_get_info()[0]


@pytest.mark.parametrize("expandable", [False, True])
def test_six_tensors_of_one_allocation_and_a_large_one(start_peer, expandable):
    sender, receiver = (
        start_peer(environment={"PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{expandable}"}) for _ in "ab"
    )
    setup = (
        "import torch",
        "torch.manual_seed(1)",
        "values = torch.randn(50 << 20, device='cuda').bfloat16()",
        f"spans = [*{SIX}, (9000, len(values) - 5)]",
    )
    url = receiver.run(
        *setup,
        "pool = torch.full_like(values, -7)",
        "expected = pool.clone()",
        "for a, b in spans: expected[a:b] = values[a:b]",
        "node.share([node.wrap(pool[a:b]) for a, b in spans], access='write').url",
    )
    sender.run(*setup, "regions = [node.wrap(values[a:b]) for a, b in spans]", "0")
    assert sender.run("{s['is_expandable'] for s in torch.cuda.memory_snapshot()}") == {expandable}
    for asked, taken in ((None, "cuda-ipc"), ("tcp", "tcp")):
        receiver.run("pool.fill_(-7)", "torch.cuda.synchronize()")
        assert sender.run(f"node.copy(regions, node.lookup({url!r}), transport={asked!r}).path.transport") == taken
        assert receiver.run("torch.equal(pool, expected)")


def test_a_slow_fill_on_a_side_stream_is_waited_for(node, other):
    tensor, landed = torch.zeros(MiB, device="cuda"), torch.zeros(MiB, device="cuda")
    region, remote = node.wrap(tensor), node.lookup(other.share(other.wrap(landed), access="write").url)
    node.copy(region, remote)
    tensor.fill_(0)
    torch.cuda._sleep(1)
    side = torch.cuda.Stream()

    def fill_slowly(value):
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(1_000_000_000)
            tensor.fill_(value)

    fill_slowly(1)
    node.copy(region, remote, stream=False)
    assert not landed.cpu().any(), "the fill is not slow enough to show anything"
    fill_slowly(2)
    with torch.cuda.stream(side):
        node.copy(region, remote)
    assert landed.cpu().eq(2).all()
    fill_slowly(3)
    transfer = node.start_copy(region, remote, stream=side)
    assert not side.query() and not transfer.done()
    transfer.result()
    assert landed.cpu().eq(3).all()


def test_torch_sees_the_node_s_memory_and_may_outlive_it():
    with farbuf.open() as private:
        region = private.alloc(MiB, memory="cuda:0")
        tensor = torch.from_dlpack(region).view(torch.bfloat16)
        assert tensor.is_cuda and tensor.data_ptr() == region.address
        tensor.fill_(2.5)
        private.copy(region, host := torch.empty(MiB // 2, dtype=torch.bfloat16))
        assert host.eq(2.5).all()
        private.copy(host * 2, region)
        region.free()
    assert tensor.eq(5).all()


def test_handles_parameters_and_cupy_and_refuses_strides(node):
    parameter = torch.nn.Parameter(torch.zeros(4, 4, device="cuda"))
    node.copy(torch.ones(16), node.wrap(parameter))
    assert parameter.eq(1).all()
    with fails("INVALID", "not contiguous"):
        node.wrap(parameter.T)
    cupy = pytest.importorskip("cupy")
    array = cupy.zeros((4, 4), cupy.float32)
    node.copy(node.wrap(parameter[1:]), node.wrap(array[1:]))
    assert array.get().sum(1).tolist() == [0, 4, 4, 4]
    with fails("INVALID", "not contiguous"):
        node.wrap(array.T)


@pytest.mark.parametrize("expandable", [False, True])
def test_a_killed_client_s_memory_comes_back_and_its_node_goes_on(serve, start_peer, node, expandable):
    path = serve().facts["socket"]
    landing = node.alloc("4GiB", memory="cuda:0")
    with farbuf.open(socket=path) as survivor:
        small = survivor.alloc(8, memory="cuda:0")
        before = free_bytes()
        peer = start_peer(socket=path, environment={"PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{expandable}"})
        url = peer.run("import torch", "node.share(node.wrap(torch.ones(1 << 30, device='cuda'))).url")
        remote = node.lookup(url)
        node.copy(remote, landing)
        assert free_bytes() < before - (3 << 30)
        peer.process.kill()
        with fails("STALE"):
            while True:
                node.copy(remote, landing)
        eventually(lambda: free_bytes() > before - (1 << 30))
        survivor.copy(b"survived", small)
        node.copy(node.lookup(survivor.share(small).url), landing.slice(0, 8))
        node.copy(landing.slice(0, 8), word := bytearray(8))
        assert word == b"survived"
    landing.free()


def test_a_killed_node_s_memory_comes_back():
    with farbuf.open(embedded=False) as doomed:
        own = torch.ones(8, device="cuda")
        before = free_bytes()
        wrapped, region = doomed.wrap(own), doomed.alloc("4GiB", memory="cuda:0")
        tensor = torch.from_dlpack(region)
        doomed._connection.process.send_signal(signal.SIGKILL)
        with fails("PEER_LOST"):
            doomed.next_event(60)
        assert tensor[:8].fill_(1).sum() == 8
        del tensor
        wrapped.free()
    eventually(lambda: free_bytes() > before - (1 << 30))
    assert own.sum() == 8


def test_weights_and_their_slices_follow_by_kernels(node, other):
    """The "large" tensor is big enough that the GPU kernels process it in several chunks."""
    shapes = {"odd": (1001,), "large": (40_000, 16_001), "after": (64, 64)}
    weights = {name: torch.randn(shape, device="cuda", dtype=torch.bfloat16) for name, shape in shapes.items()}
    whole = {name: torch.zeros_like(tensor) for name, tensor in weights.items()}
    on_host = {name: torch.zeros_like(tensor, device="cpu") for name, tensor in weights.items()}
    columns = torch.zeros((40_000, 8_001), device="cuda", dtype=torch.bfloat16)
    url = other.publish("gpu", weights).url
    with (
        node.follow(url, whole) as everything,
        node.follow(url, on_host) as by_cpu,
        node.follow(url, {"large": columns}, offsets={"large": (0, 8_000)}, partial=True) as rank,
    ):
        for step in range(3):
            whole["large"][7] = 1
            for follower in (everything, by_cpu, rank):
                (update := follower.next(timeout=120)).apply()
                assert step == 0 or update.wire_bytes < update.bytes / 45
            for name, tensor in weights.items():
                assert torch.equal(whole[name], tensor)
                assert torch.equal(on_host[name], tensor.cpu())
            assert torch.equal(columns, weights["large"][:, 8_000:])
            for tensor in weights.values():
                tensor.view(torch.int16).add_(torch.rand(tensor.shape, device="cuda") < 0.01)
            other.publish("gpu", weights)
