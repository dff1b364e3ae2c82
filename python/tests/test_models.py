"""Tests with a real model, which is downloaded on first use."""

import json
import os
import pathlib
import runpy
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from huggingface_hub import snapshot_download
from support import command, fails

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Write a long story about a lighthouse keeper. Once upon a time"
EXAMPLES = pathlib.Path(__file__).parents[2] / "examples" / "python"
DEVICE, MEMORY = ("cuda", "cuda:0") if os.environ.get("FARBUF_TEST_GPU") else ("cpu", "host")


def run_example(name, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / name, *arguments], text=True, timeout=900)


@pytest.fixture(scope="module")
def folder():
    patterns = ["*.json", "model.safetensors"]
    return os.environ.get("FARBUF_TEST_MODEL") or snapshot_download(MODEL, allow_patterns=patterns)


@pytest.fixture(scope="module")
def prefill_decode():
    return runpy.run_path(EXAMPLES / "prefill_decode.py")


@pytest.fixture(scope="module")
def model(prefill_decode, folder):
    return prefill_decode["load"](folder, DEVICE)


@pytest.fixture(scope="module")
def prompt(prefill_decode, folder):
    return prefill_decode["AutoTokenizer"].from_pretrained(folder)(PROMPT, return_tensors="pt").input_ids.to(DEVICE)


def test_the_decoding_process_gives_the_tokens_of_a_one_process_run(folder, model, prompt):
    expected = model.generate(prompt, max_new_tokens=24, do_sample=False)[0, prompt.shape[1] :].tolist()
    assert len(set(expected)) > 10
    printed = run_example("prefill_decode.py", "--model", folder, "--prompt", PROMPT, "--device", DEVICE)
    assert json.loads(printed)["tokens"] == expected


def test_pytorch_s_cache_arrives_in_mlx(node, other, prefill_decode, model, prompt):
    mx = pytest.importorskip("mlx.core")
    layout = prefill_decode["layout_of"](model, room=256)
    regions = [other.alloc(int(np.prod(layout["shape"])) * 2) for _ in model.model.layers]
    prefill_decode["prefill"](node, model, prompt, other.share(regions, access="write", meta=layout).url)
    with torch.no_grad():
        cache = model(prompt, use_cache=True).past_key_values
    for region, layer in zip(regions, cache.layers, strict=True):
        landed = mx.array(region.bytes()).view(mx.bfloat16).reshape(layout["shape"])
        expected = torch.cat([layer.keys, layer.values]).float().cpu().numpy()
        assert expected.any()
        assert np.array_equal(np.array(landed[:, :, : prompt.shape[1]].astype(mx.float32)), expected)
        assert not landed[:, :, prompt.shape[1] :].any()


def test_weights_from_a_peer_equal_those_that_safetensors_loads(node, serve, folder, model):
    url = f"{serve().facts['url']}/smollm"
    for name in ("model.safetensors", "config.json"):
        subprocess.run([*command(), "cp", f"{folder}/{name}", f"{url}/{name}"], check=True, capture_output=True)
    example = runpy.run_path(EXAMPLES / "load_weights.py")
    weights, _ = example["fetch_weights"](node, url, MEMORY)
    expected = safetensors.torch.load_file(f"{folder}/model.safetensors")
    assert weights.keys() == expected.keys()
    for name, tensor in expected.items():
        assert weights[name].dtype == tensor.dtype and torch.equal(weights[name].cpu(), tensor), name
    with torch.no_grad():
        token = model(torch.tensor([[1, 2, 3]], device=DEVICE)).logits[0, -1].argmax().item()
    assert run_example("load_weights.py", url, "--memory", MEMORY).endswith(f"comes {token}\n")


def test_fetches_rows_and_columns_of_a_sharded_set(node, other):
    shards = {
        "a.safetensors": {"matrix": torch.randn(6, 5, 2).bfloat16(), "none": torch.zeros(0, 3)},
        "b.safetensors": {"scalar": torch.tensor(7), "flags": torch.tensor([True, False])},
    }
    index = {"weight_map": {name: file for file, tensors in shards.items() for name in tensors}}
    files = {file: safetensors.torch.save(tensors) for file, tensors in shards.items()}
    for file, content in {**files, "model.safetensors.index.json": json.dumps(index).encode()}.items():
        other.copy(content, region := other.alloc(len(content)))
        other.share(region, name=f"set/{file}")

    def fetch(tensor):
        node.copy(tensor, into := torch.empty(tensor.shape, dtype=getattr(torch, tensor.dtype_name)))
        return into

    tensors = node.tensors(f"{other.url}/set")
    for name, file in index["weight_map"].items():
        assert torch.equal(fetch(tensors[name]), shards[file][name])
    matrix, expected = tensors["matrix"], shards["a.safetensors"]["matrix"]
    assert torch.equal(fetch(matrix.rows(2)), expected[2:])
    assert torch.equal(fetch(matrix.rows(1, 4).columns(2, 4)), expected[1:4, 2:4])
    assert fetch(matrix.rows(3, 3)).shape == (0, 5, 2)
    with fails("OUT_OF_RANGE", "6 rows"):
        matrix.rows(2, 7)
    with fails("INVALID", "no rows"):
        tensors["scalar"].rows(0)


def test_two_processes_take_turns_on_a_live_tensor():
    lines = run_example("live_tensor.py").splitlines()
    assert lines == [f"wrote {step} and found {step * 10} in {MEMORY} memory" for step in (1, 2, 3)]
