"""vLLM prefills, and mlx-lm decodes on MLX's build for Linux."""

import http.client
import json
import re
import signal

import mlx.core as mx
import mlx.nn as nn
import mlx_lm
import pytest
import transformers
from mlx_models import save_for_mlx
from servers import GPT2, LLAMA, eventually, mlx_server, ships

import farbuf
import farbuf.mlx
from farbuf._arrays import address_of


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: save_for_mlx(name, tmp_path_factory.mktemp("model")) for name in (LLAMA, GPT2)}


def text_of(server, prompt):
    reply = server.complete(prompt)
    return reply["choices"][0]["text"].lstrip(), reply["usage"]


def cached(usage):
    return usage["prompt_tokens_details"]["cached_tokens"]


def test_the_server(llamas, folders, logs):
    prefill, prompt = llamas[0], ships(20, 3)
    with mlx_server(logs / "mlx.log", folders[LLAMA], "--prefill", prefill.url, "--prefill-from", 20) as mac:
        text, usage = text_of(mac.up(), prompt)
        assert text == text_of(prefill, prompt)[0]
        assert cached(usage) == usage["prompt_tokens"] - 1
        assert cached(text_of(mac, "Too short")[1]) == 0

        chat = [{"role": "user", "content": ships(15, 4)}]
        for _ in range(2):
            reply = mac.post("/v1/chat/completions", {"messages": chat, "max_tokens": 4, "temperature": 0})
            assert cached(reply["usage"]) == reply["usage"]["prompt_tokens"] - 1
            chat += [
                {"role": "assistant", "content": reply["choices"][0]["message"]["content"]},
                {"role": "user", "content": ships(2)},
            ]
        first, second = map(int, re.findall(r"(\d+) bytes came", mac.log.read_text())[-2:])
        assert second < first / 3
        eventually(prefill.is_pool_empty)

        # A request that waits for a suspended vLLM must not block other requests.
        prefill.signal(signal.SIGSTOP)
        waiting = http.client.HTTPConnection("127.0.0.1", mac.port)
        waiting.request("POST", "/v1/completions", json.dumps({"prompt": "Later. " + ships(20, 9)}))
        assert mac.complete("Meanwhile", max_tokens=2)["choices"][0]["text"]
        waiting.close()
        eventually(lambda: "a client left" in mac.log.read_text())
        prefill.signal(signal.SIGCONT)
        eventually(prefill.is_pool_empty)

        prefill.kill()
        for seed in (5, 6):
            text, usage = text_of(mac, f"{seed}. {ships(3, seed)}")
            assert text
            assert cached(usage) < 5
        assert mac.log.read_text().count("prefilled on this machine") == 1


@pytest.mark.parametrize("embedded", [True, False])
def test_a_script_with_another_family_and_two_ranks(gpt2s, folders, embedded):
    prefill, prompt = gpt2s[1], ships(20, embedded)
    model, tokenizer = mlx_lm.load(folders[GPT2])
    if embedded:
        cache, left = farbuf.mlx.prefill(model, tokenizer, prompt, prefill.url)
    else:
        with farbuf.open(embedded=False, compress=True) as node:
            prefiller = farbuf.mlx.Prefiller(model, tokenizer, prefill.url, least_tokens=1, node=node)
            tokens, cache = tokenizer.encode(prompt), mlx_lm.models.cache.make_prompt_cache(model)
            prefiller.fill(cache, pages := prefiller.fetch(tokens, 0), tokens)
            assert pages.receipt.wire_bytes < 0.95 * pages.receipt.bytes
            left = tokens[cache[0].offset :]
    assert len(left) == 1
    assert mlx_lm.generate(model, tokenizer, left, max_tokens=12, prompt_cache=cache) == text_of(prefill, prompt)[0]


def test_measured_speeds_decide_without_a_threshold(gpt2s, folders):
    model, tokenizer = mlx_lm.load(folders[GPT2])
    with farbuf.open() as node:
        prefiller = farbuf.mlx.Prefiller(model, tokenizer, gpt2s[0].url, node=node)
        assert min(prefiller._local_seconds, prefiller._remote_seconds, prefiller._round_trip_seconds) > 0
        # With these timings, prefilling on vLLM is faster than prefilling locally for 112 tokens or more.
        prefiller._local_seconds, prefiller._remote_seconds, prefiller._round_trip_seconds = 0.01, 0.001, 1.0
        tokens = tokenizer.encode(ships(12))
        assert prefiller.fetch(tokens[:100], 0) is None
        assert prefiller.fetch(tokens, len(tokens) - 100) is None
        assert prefiller.fetch(tokens, 0).first == 0


def test_a_region_as_an_array(monkeypatch):
    with farbuf.open() as node, node.alloc(16384) as region:
        node.copy(values := mx.arange(8192).astype(mx.bfloat16).reshape(2, 4096), region)
        assert mx.array_equal(farbuf.mlx.as_array(region, mx.bfloat16, (2, 4096)), values)
        with pytest.raises(farbuf.FarbufError, match="not an array of"):
            farbuf.mlx.as_array(region, mx.float32, (3, 3))
        with pytest.raises(farbuf.FarbufError, match="cannot share"):  # this build of MLX always copies
            farbuf.mlx.as_array(region, copy=False)

        offered, asarray = [], mx.asarray
        monkeypatch.setattr(mx, "asarray", lambda pages, copy: offered.append(address_of(pages)) or asarray(pages))
        farbuf.mlx.as_array(region)
        assert offered == [region.address]


def test_quantized_weights_in_another_dtype(gpt2s, folders):
    model, tokenizer = mlx_lm.load(folders[GPT2])
    model.set_dtype(mx.float16)
    nn.quantize(model, bits=8)
    prompt = "The capital of France is"
    cache, left = farbuf.mlx.prefill(model, tokenizer, prompt, gpt2s[0].url)
    assert (len(left), cache[0].keys.dtype) == (1, mx.float16)
    assert mlx_lm.generate(model, tokenizer, left, max_tokens=1, prompt_cache=cache) == text_of(gpt2s[0], prompt)[0][:3]


def test_another_model_tokenizer_or_cache_is_refused(gpt2s, folders):
    url = gpt2s[0].url
    model, tokenizer = mlx_lm.load(folders[GPT2])
    with pytest.raises(farbuf.FarbufError, match="another tokenizer"):
        farbuf.mlx.Prefiller(model, transformers.AutoTokenizer.from_pretrained(LLAMA), url)
    model.layers[1].attn.c_attn.weight = model.layers[2].attn.c_attn.weight
    with pytest.raises(farbuf.FarbufError, match="another model"):
        farbuf.mlx.Prefiller(model, tokenizer, url)
    model.make_cache = lambda: [mlx_lm.models.cache.RotatingKVCache(8)]
    with pytest.raises(farbuf.FarbufError, match="RotatingKVCache"):
        farbuf.mlx.Prefiller(model, tokenizer, url)
