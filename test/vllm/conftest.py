import functools
import os

import pytest
import torch
import transformers
from servers import FARBUF, GPT2, LLAMA, vllm

LEASE_SECONDS = 10


@pytest.fixture(scope="session", autouse=True)
def own_cluster():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"KEY": os.urandom(32).hex(), "CONFIG": "false", "SOCKET": "/nonexistent"}.items():
            patch.setenv(f"FARBUF_{name}", value)
        torch.set_num_threads(1)
        yield


@pytest.fixture(scope="session")
def logs(tmp_path_factory):
    return tmp_path_factory.mktemp("logs")


@pytest.fixture(scope="session")
def expected():
    """A function that returns the reference tokens for a model and a prompt, from greedy decoding in Transformers."""

    @functools.cache
    def load(name):
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        return transformers.AutoTokenizer.from_pretrained(name), model

    @functools.cache
    def generate(name, prompt, count=12):
        tokenizer, model = load(name)
        inputs = tokenizer(prompt, return_tensors="pt")
        tokens = model.generate(**inputs, do_sample=False, max_new_tokens=count, pad_token_id=tokenizer.eos_token_id)
        return tokens[0, inputs.input_ids.shape[1] :].tolist()

    return generate


@pytest.fixture(scope="session")
def llamas(logs):
    """Starts a prefill server and a decode server, with the connector's default options."""
    with (
        vllm(logs / "prefill.log", LLAMA, FARBUF | {"kv_role": "kv_producer"}, "--block-size", 16) as prefill,
        vllm(logs / "decode.log", LLAMA, FARBUF | {"kv_role": "kv_consumer"}) as decode,
    ):
        yield prefill.up(), decode.up()


@pytest.fixture(scope="session")
def gpt2s(logs):
    """Two servers with different rank counts, block sizes and KV layouts. Each can prefill and decode."""

    def connector(policy):
        options = {"lease_seconds": LEASE_SECONDS, "producers": ["127.0.0.1"], "timeouts": {"stall": 10}}
        return FARBUF | {"kv_role": "kv_both", "kv_load_failure_policy": policy, "kv_connector_extra_config": options}

    # Each server's KV cache holds 640 tokens.
    small = ["--block-size", 16, "--num-gpu-blocks-override", 40, "--max-model-len", 576]
    split = ["--block-size", 32, "--num-gpu-blocks-override", 20, "--max-model-len", 576, "--tensor-parallel-size", 2]
    split += ["--weight-transfer-config", '{"backend":"farbuf"}']
    environment = {"VLLM_KV_CACHE_LAYOUT": "LBHNC", "VLLM_SERVER_DEV_MODE": "1"}
    with (
        vllm(logs / "one.log", GPT2, connector("fail"), *small) as one,
        vllm(logs / "two.log", GPT2, connector("recompute"), *split, **environment) as two,
    ):
        for server in (one, two):
            server.up().tokens("The first steps are slow")
        yield one, two


def pytest_collection_modifyitems(items):
    """Runs test_mlx.py last, because it kills a producer that the other files need."""
    items.sort(key=lambda item: item.path.name == "test_mlx.py")
