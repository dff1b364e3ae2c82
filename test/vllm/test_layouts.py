"""Tests the connector's worker side on vLLM's own cache specs and layouts, for models that a CPU cannot run."""

import asyncio
import itertools
from types import SimpleNamespace

import pytest
import torch
from vllm.v1.kv_cache_interface import (
    AttentionSpec,
    KVCacheTensor,
    MambaSpec,
    MLAAttentionSpec,
    create_kv_cache_views,
)
from vllm.v1.kv_cache_layout import KVCacheLayout
from worker_rig import Engine, assert_moves

import farbuf
from farbuf._kv import reading
from farbuf._kv.pool import LayerSpec
from farbuf._kv.producer import Offer
from farbuf._kv.ticket import Ticket
from farbuf.vllm import _model
from farbuf.vllm._options import Options
from farbuf.vllm._orders import Orders
from farbuf.vllm._worker import Worker

BLOCKS, LAYERS = 40, 3


@pytest.fixture(scope="module")
def nodes():
    with farbuf.open() as first, farbuf.open() as second:
        yield first, second


def group_of(spec, names, manager="FullAttentionManager"):
    specs = dict.fromkeys(names, spec)
    traits = {"host_resident": False, "enable_kv_transfer": True, "manager_cls": type(manager, (), {})}
    return SimpleNamespace(kv_cache_specs=specs, block_size=spec.block_size, **traits)


def engine(
    node, layout, ranks=1, block=16, heads=4, dtype=torch.bfloat16, kind=AttentionSpec, groups=1, kernel=None, **more
):
    """Builds an `Engine` with random KV caches. As in vLLM, all cache groups alias one allocation."""
    spec = kind(block_size=block, num_kv_heads=max(heads // ranks, 1), head_size=8, dtype=dtype, **more)
    layout, page = KVCacheLayout[layout], spec.page_size_bytes
    names = [[f"model.layers.{layer * groups + group}.attn" for layer in range(LAYERS)] for group in range(groups)]
    strides = (BLOCKS * page, page) if layout.is_layer_compact else (page, LAYERS * page)
    caches = []
    for _ in range(ranks):
        raw = torch.randint(-128, 127, (LAYERS * BLOCKS * page,), dtype=torch.int8)
        tensors = [KVCacheTensor(len(raw), each, *strides) for each in names]
        views = [create_kv_cache_views(raw, spec, BLOCKS, layout, tensor, kernel) for tensor in tensors]
        caches.append(dict(zip(itertools.chain(*names), itertools.chain(*views), strict=True)))
    config = SimpleNamespace(kv_cache_groups=[group_of(spec, each) for each in names])
    return Engine(node, caches, _model.layer_specs(config, ranks, heads))


LAYOUTS = ["LBNHC", "LBHNC", "BLNHC", "BLHNC"]
MLA = {"kind": MLAAttentionSpec, "heads": 1}


@pytest.mark.parametrize(("theirs", "ours"), list(itertools.product(LAYOUTS, repeat=2)))
@pytest.mark.parametrize(
    ("ranks", "blocks"), [((1, 1), (16, 16)), ((2, 1), (16, 64)), ((1, 4), (64, 16)), ((8, 2), (48, 32))]
)
def test_any_layout_ranks_and_block_size(nodes, theirs, ours, ranks, blocks):
    producer, decoder = map(engine, nodes, (theirs, ours), ranks, blocks)
    assert_moves(producer, decoder, range(blocks[1], 301))


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (MLA | {"ranks": 4}, MLA | {"ranks": 2, "block": 32}),
        ({"heads": 2, "ranks": 8}, {"heads": 2, "ranks": 4}),
        ({"heads": 6, "ranks": 3}, {"heads": 6, "ranks": 2}),
        ({"dtype": torch.float8_e4m3fn}, {"dtype": torch.float8_e4m3fn, "ranks": 2}),
        ({"block": 64, "kernel": 16}, {"block": 64}),
        ({"page_size_padded": 4096}, {"block": 32}),
        ({"state_content_bytes": 40, "ranks": 2}, {"state_content_bytes": 40, "ranks": 2}),
    ],
    ids=["MLA", "copies of heads", "ranks that do not divide", "fp8", "kernel blocks", "padded pages", "packed"],
)
def test_kinds_of_cache(nodes, theirs, ours):
    assert_moves(engine(nodes[0], "LBNHC", **theirs), engine(nodes[1], "LBNHC", **ours), range(200))


def test_a_hybrid_model_with_sliding_windows(nodes):
    theirs, ours = [engine(node, "LBNHC", ranks, groups=2) for node, ranks in zip(nodes, (2, 1), strict=True)]
    assert_moves(theirs, ours, range(32, 250), window_starts=[0, 160])


@pytest.mark.parametrize(
    ("theirs", "ours", "reason"),
    [
        ({"dtype": torch.float32}, {}, "dtype"),
        ({"heads": 8}, {}, "number of heads"),
        ({"state_content_bytes": 40}, {"state_content_bytes": 40, "block": 32}, "whole pages"),
        ({"groups": 2}, {}, "groups its layers"),
    ],
)
def test_what_cannot_be_matched_is_an_error(nodes, theirs, ours, reason):
    with pytest.raises(farbuf.FarbufError, match=reason):
        assert_moves(engine(nodes[0], "LBNHC", **theirs), engine(nodes[1], "LBNHC", **ours), range(100))


def test_what_is_not_supported_is_refused_by_name(nodes):
    with pytest.raises(farbuf.FarbufError, match="VLLM_KV_CACHE_LAYOUT"):
        Engine(nodes[0], [{"a": torch.zeros(4, 9, 16, 8).transpose(0, 1)}], {"a": LayerSpec(0, 16, 4)})
    attention = group_of(AttentionSpec(block_size=16, num_kv_heads=1, head_size=8, dtype=torch.float16), ["a"])
    mamba = group_of(MambaSpec(block_size=16, shapes=((4,),), dtypes=(torch.float32,)), ["b"], "MambaManager")
    for name, groups, stages in (("MambaSpec", [mamba, attention], 1), ("pipeline parallelism", [attention], 2)):
        parallel = SimpleNamespace(
            pipeline_parallel_size=stages, decode_context_parallel_size=1, prefill_context_parallel_size=1
        )
        config = SimpleNamespace(parallel_config=parallel, model_config=SimpleNamespace(is_encoder_decoder=False))
        with pytest.raises(farbuf.FarbufError, match=name):
            _model.check_supported(config, SimpleNamespace(kv_cache_groups=groups))


@pytest.mark.parametrize("extra", [{"lisen": "x"}, {"lease_seconds": "5"}, {"producers": "a"}, {"producers": ["a:1/"]}])
def test_bad_options_are_refused(extra):
    with pytest.raises(farbuf.FarbufError, match=next(iter(extra))):
        Options(extra)


def test_an_untested_version_gets_a_warning(monkeypatch, caplog):
    _model.warn_of_untested_version()
    assert not caplog.text
    monkeypatch.setattr("vllm.__version__", "9.9.9")
    _model.warn_of_untested_version()
    assert "0.35.0" in caplog.text


def test_sleep_ends_the_leases_and_waking_makes_new_ones(nodes):
    rank = engine(nodes[0], "LBNHC")
    with farbuf.open() as node:
        worker = Worker(node, {}, 0, 1, 600)
        for sequence, request in enumerate(("before", "after"), 1):
            worker.wrap(rank.caches[0], rank.specs)
            lease = f"{sequence:032x}"
            worker.before_forward(Orders(offers=[Offer(lease, sequence, [[3]], "")], holds={lease: request}))
            (remote,) = asyncio.run(reading.find_leases(nodes[1], Ticket((node.url,), lease, sequence)))
            assert not worker.take_results().finished_sending
            worker.unwrap()
            assert worker.take_results().finished_sending == {request}
            with pytest.raises(farbuf.FarbufError, match="STALE"):
                nodes[1].copy(remote, bytearray(remote.size))
