"""vLLM prefills, and mlx-lm decodes on MLX's build for Linux."""

import re
import shutil

import huggingface_hub
import mlx.core as mx
import mlx.nn as nn
import mlx_lm
import pytest
import torch
import transformers
from servers import GPT2, LLAMA, eventually, mlx_server, ships

import farbuf
import farbuf.mlx


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Both models in float32, as vLLM runs them here, and with the names that mlx-lm expects."""
    made = {}
    for name in (LLAMA, GPT2):
        made[name] = folder = tmp_path_factory.mktemp("model")
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        (model.transformer if name == GPT2 else model).save_pretrained(folder)
        # mlx-lm does not find the RoPE base where this version of Transformers saves it.
        shutil.copy(huggingface_hub.hf_hub_download(name, "config.json"), folder)
        transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    return made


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
        eventually(lambda: prefill.tokens("a", max_tokens=1) and not prefill.metric("kv_cache_usage_perc"))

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
        with farbuf.open(embedded=False) as node:
            prefiller = farbuf.mlx.Prefiller(model, tokenizer, prefill.url, least_tokens=1, node=node)
            tokens, cache = tokenizer.encode(prompt), mlx_lm.models.cache.make_prompt_cache(model)
            prefiller.fill(cache, prefiller.fetch(tokens, 0), tokens)
            left = tokens[cache[0].offset :]
    assert len(left) == 1
    assert mlx_lm.generate(model, tokenizer, left, max_tokens=12, prompt_cache=cache) == text_of(prefill, prompt)[0]


def test_quantized_weights_in_another_dtype(gpt2s, folders):
    model, tokenizer = mlx_lm.load(folders[GPT2])
    model.set_dtype(mx.float16)
    nn.quantize(model, bits=8)
    cache, left = farbuf.mlx.prefill(model, tokenizer, "The capital of France is", gpt2s[0].url)
    assert (len(left), cache[0].keys.dtype) == (1, mx.float16)
    assert (
        mlx_lm.generate(model, tokenizer, left, max_tokens=1, prompt_cache=cache)
        == text_of(gpt2s[0], "The capital of France is")[0][:3]
    )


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
