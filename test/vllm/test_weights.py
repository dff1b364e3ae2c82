"""Weight updates on a real vLLM server with two ranks, sent by `FarbufTrainerEngine`."""

import pytest
import requests
import torch
import transformers
from forwarder import Forwarder
from servers import GPT2, Refused
from vllm.distributed.weight_transfer import WeightTransferTrainerFactory
from vllm.distributed.weight_transfer.base import ModuleSource
from vllm.distributed.weight_transfer.clients import HTTPVLLMWeightSyncClient

import farbuf
from farbuf.vllm import FarbufTrainerInitInfo

PROMPT = "The capital of France is"


def load():
    return transformers.AutoModelForCausalLM.from_pretrained(GPT2, dtype=torch.float32)


def retrain(model):
    """Changes the first and last layers, so that a partial update gives tokens unlike either version's."""
    generator = torch.Generator().manual_seed(1)
    for layer in (0, 5):
        weight = model.transformer.h[layer].mlp.c_proj.weight.data
        weight += 0.2 * torch.randn(weight.shape, generator=generator)
    return model


def tokens_of(model):
    inputs = transformers.AutoTokenizer.from_pretrained(GPT2)(PROMPT, return_tensors="pt")
    return model.generate(**inputs, do_sample=False, max_new_tokens=12)[0, inputs.input_ids.shape[1] :].tolist()


def trainer_for(server, model):
    info = FarbufTrainerInitInfo(rank=0, settings={"listen": "127.0.0.1:0"}, transport="tcp")
    client = HTTPVLLMWeightSyncClient(server.url)
    return WeightTransferTrainerFactory.trainer_init(info, client=client, source=ModuleSource(model))


def while_paused(server, work):
    server.post("/pause", {})
    try:
        work()
    finally:
        server.post("/resume", {})


@pytest.fixture
def server(gpt2s):
    return gpt2s[1]


def test_an_update_that_fails_half_way_changes_nothing(server, expected):
    """The network fails once the workers have read a third of the weights."""
    weights = dict(retrain(load()).named_parameters())
    size = sum(tensor.nbytes for tensor in weights.values())
    with farbuf.open(listen="127.0.0.1:0") as node, Forwarder(node.address, most=size // 3) as wire:
        node.publish("policy", weights)
        info = {"url": f"far://{wire.address}/policy", "transport": "tcp", "timeout": 60}
        server.post("/init_weight_transfer_engine", {"init_info": info})
        server.post("/pause", {})
        server.post("/start_weight_update", {})
        server.post("/update_weights", {"update_info": {"version": 1}})
        with pytest.raises(Refused, match="500"):
            server.post("/finish_weight_update", {})
        server.post("/resume", {})
        assert size // 3 <= wire.carried < size // 2
    assert server.tokens(PROMPT) == expected(GPT2, PROMPT)


def test_bad_requests_leave_the_server_running(server, expected):
    for info in ({}, {"url": "no url"}):
        with pytest.raises(Refused, match="500"):
            server.post("/init_weight_transfer_engine", {"init_info": info})
    server.post("/start_weight_update", {})
    server.post("/update_weights", {"update_info": {"number": 1}})
    with pytest.raises(Refused, match="500"):
        server.post("/finish_weight_update", {})
    assert server.tokens(PROMPT) == expected(GPT2, PROMPT)


@pytest.mark.parametrize("fault", ["lacks values for transformer.h.5.mlp.c_fc.bias", "cannot load the update"])
def test_tensors_that_do_not_fit_change_nothing(server, expected, fault):
    model = retrain(load())
    model.transformer.h[5].mlp.c_fc.bias = None if "lacks" in fault else torch.nn.Parameter(torch.zeros(7))
    trainer = trainer_for(server, model)
    with pytest.raises(requests.HTTPError):
        while_paused(server, trainer.send_weights)
    trainer.shutdown()
    assert fault in server.log.read_text()
    assert server.tokens(PROMPT) == expected(GPT2, PROMPT)


def test_the_server_gives_the_tokens_of_each_update(server, expected):
    """Sends two updates. The second restores the original weights, which the other tests need."""
    model = retrain(load())
    assert tokens_of(model) != expected(GPT2, PROMPT)
    trainer = trainer_for(server, model)
    trainer.prepare()
    assert server.tokens(PROMPT) == expected(GPT2, PROMPT)
    while_paused(server, trainer.send_weights)
    assert server.tokens(PROMPT) == tokens_of(model)

    model.load_state_dict(load().state_dict())
    trainer.prepare()
    trainer.shutdown()  # the workers have the weights, so the update no longer needs the trainer's node
    while_paused(server, trainer.send_weights)
    assert server.tokens(PROMPT) == expected(GPT2, PROMPT)
