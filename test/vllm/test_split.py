"""Prefill on one real vLLM server, and decode on another."""

import secrets
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from servers import GPT2, LLAMA, Refused, eventually, router, ships

import farbuf


def fresh():
    """Options with a new cache salt, so that neither server's prefix cache matches earlier requests."""
    return {"cache_salt": secrets.token_hex(8)}


def leases_held(server):
    ended = sum(server.metric(f"farbuf_leases_{how}_total") for how in ("released", "expired", "revoked", "failed"))
    return server.metric("farbuf_leases_total") - ended


def assert_nothing_is_held(*servers):
    for server in servers:
        eventually(lambda server=server: server.is_pool_empty() and not leases_held(server))


def test_the_router_gives_the_tokens_of_transformers(llamas, logs, expected):
    prefill, decode = llamas
    prompts = ["The capital of France is", "Write a short story about a lighthouse.\n\nOnce upon a time", ships(28)]
    with router(logs / "router.log", prefill, decode) as front, ThreadPoolExecutor() as pool:
        replies = list(pool.map(front.up().complete, prompts))
    assert [reply["choices"][0]["token_ids"] for reply in replies] == [expected(LLAMA, prompt) for prompt in prompts]
    assert_nothing_is_held(prefill, decode)
    tokens = sum(reply["usage"]["prompt_tokens"] for reply in replies)
    assert decode.metric("external_prefix_cache_hits_total") == tokens
    # A token takes 30 layers * 3 KV heads * 128 floats (a key and a value) * 4 bytes.
    assert decode.metric("farbuf_loaded_bytes_total") >= tokens * 30 * 3 * 128 * 4
    assert decode.log.read_text().count("KV caches come from") == 1


@pytest.mark.parametrize("is_spoiled", [False, True])
def test_the_decoder_uses_the_blocks_that_it_reads(llamas, expected, is_spoiled):
    """The test copies the prefill server's KV blocks, optionally corrupts them, and shares them with the decoder."""
    prefill, decode = llamas
    prompt, options = "The capital of France is", fresh()
    params = prefill.prefill(prompt, **options)
    with farbuf.open() as node:
        lease = node.lookup(f"{params['farbuf']['nodes'][0]}/kv/{params['farbuf']['lease']}")
        cache = np.empty(lease.size // 4, np.float32)
        node.copy(lease, cache)
        lease.release()
        if is_spoiled:
            cache *= -1
        node.share(cache, name=lease.name, meta=lease.meta, ttl=600)
        params["farbuf"]["nodes"] = [node.url]
        assert (decode.tokens(prompt, kv_transfer_params=params, **options) == expected(LLAMA, prompt)) != is_spoiled


def test_only_blocks_that_the_decoder_lacks_are_read(llamas, expected):
    prefill, decode = llamas
    prompt, options, sizes = ships(12, 1), fresh(), []
    for _ in range(2):
        before = decode.metric("farbuf_loaded_bytes_total")
        params = prefill.prefill(prompt, **options)
        assert decode.tokens(prompt, kv_transfer_params=params, **options) == expected(LLAMA, prompt)
        sizes.append(decode.metric("farbuf_loaded_bytes_total") - before)
    assert sizes[0] - sizes[1] == 128 * 30 * 3 * 128 * 4  # the KV bytes of the 128 tokens that the decoder had cached
    assert_nothing_is_held(prefill)


@pytest.mark.parametrize("direction", ["one rank to two", "two ranks to one"])
def test_32_requests_in_a_pool_that_preempts(gpt2s, logs, expected, direction):
    prefill, decode = gpt2s if direction.startswith("one") else reversed(gpt2s)
    prompts = [ships(count, seed) for seed in range(4) for count in (1, 2, 3, 4, 5, 6, 7, 8)]
    preemptions, failures = decode.metric("num_preemptions_total"), decode.metric("farbuf_failed_loads_total")
    loads, options = decode.metric("farbuf_load_seconds_count"), fresh()
    with router(logs / "router.log", prefill, decode) as front, ThreadPoolExecutor(32) as pool:
        front.up()
        answers = list(pool.map(lambda prompt: front.tokens(prompt, max_tokens=40, min_tokens=40, **options), prompts))
    assert [answer[:12] for answer in answers] == [expected(GPT2, prompt) for prompt in prompts]
    assert_nothing_is_held(prefill, decode)
    assert decode.metric("num_preemptions_total") > preemptions
    assert decode.metric("farbuf_failed_loads_total") == failures
    assert decode.metric("farbuf_load_seconds_count") - loads >= 32


def test_params_that_are_not_this_requests_never_give_an_answer(gpt2s, expected):
    decode, prefill = gpt2s
    japan, france, options = "The capital of Japan is", "The capital of France is", fresh()
    params = prefill.prefill(japan, **options)

    def changed(**fields):
        return params | {"farbuf": params["farbuf"] | fields}

    for prompt, given, extra in (
        (france, params, options),
        (japan, params, fresh()),
        (japan, {"do_remote_prefill": True, "remote_block_ids": [1]}, options),
        (japan, changed(nodes=["far://127.0.0.2:1"]), options),
        (japan, changed(nodes=[f"{params['farbuf']['nodes'][0]}/x"]), options),
        (japan, changed(lease=7), options),
        (japan, changed(version=99), options),
    ):
        with pytest.raises(Refused, match="500"):
            decode.tokens(prompt, kv_transfer_params=given, **extra)
    assert "127.0.0.2 is not among the producers" in decode.log.read_text()

    params = prefill.prefill(japan, **options)
    assert decode.tokens(japan, kv_transfer_params=params, **options) == expected(GPT2, japan)
    assert_nothing_is_held(prefill)
    for prompt in (japan, france):  # the params were already used, so both must fail
        with pytest.raises(Refused, match="500"):
            decode.tokens(prompt, kv_transfer_params=params, **options)
    assert_nothing_is_held(decode)


def test_an_expired_lease_fails_or_is_computed_again(gpt2s, expected):
    one, two = gpt2s
    prompt, options = ships(3), fresh()
    from_one, from_two = one.prefill(prompt, **options), two.prefill(prompt, **options)
    assert_nothing_is_held(one, two)
    with pytest.raises(Refused, match="500"):
        one.tokens(ships(3), kv_transfer_params=from_two, **options)
    assert two.tokens(prompt, kv_transfer_params=from_one, **options) == expected(GPT2, prompt)


def test_a_queued_request_keeps_its_lease_and_an_aborted_one_gives_it_back(gpt2s, expected):
    decode, prefill = gpt2s
    prompt, options = ships(20), fresh()
    expired = prefill.metric("farbuf_leases_expired_total")
    decode.prefill(ships(32), **fresh())  # nobody reads this lease, so it holds KV cache blocks until it expires
    filler = {"model": GPT2, "prompt": ships(32, 1), "max_tokens": 60, "stream": True, "ignore_eos": True, **fresh()}
    with decode.open("/v1/completions", filler), ThreadPoolExecutor() as pool:
        waiting = pool.submit(decode.tokens, prompt, kv_transfer_params=prefill.prefill(prompt, **options), **options)
        with pytest.raises(TimeoutError):
            decode.tokens(prompt, timeout=1, kv_transfer_params=prefill.prefill(prompt, **(other := fresh())), **other)
        assert waiting.result() == expected(GPT2, prompt)
    with pytest.raises(Refused, match="400"):
        decode.tokens(prompt, max_tokens=5000, kv_transfer_params=prefill.prefill(prompt))
    assert_nothing_is_held(prefill, decode)
    assert prefill.metric("farbuf_leases_expired_total") == expired


def test_idle_engines_do_not_spin(llamas):
    assert_nothing_is_held(*llamas)
    before = [server.cpu_seconds() for server in llamas]
    time.sleep(3)
    assert all(server.cpu_seconds() - used < 0.5 for server, used in zip(llamas, before, strict=True))


def test_a_frozen_killed_or_restarted_producer(gpt2s, expected):
    prefill, decode = gpt2s
    prompt = ships(4)

    def assert_recomputed(params, options):
        failures = decode.metric("farbuf_failed_loads_total")
        assert decode.tokens(prompt, kv_transfer_params=params, **options) == expected(GPT2, prompt)
        assert decode.metric("farbuf_failed_loads_total") > failures

    params = prefill.prefill(prompt, **(options := fresh()))
    prefill.signal(signal.SIGSTOP)
    try:
        assert_recomputed(params, options)
    finally:
        prefill.signal(signal.SIGCONT)

    params = prefill.prefill(prompt, **(options := fresh()))
    prefill.kill()
    assert_recomputed(params, options)

    prefill.start().up()
    loads, params = decode.metric("farbuf_load_seconds_count"), prefill.prefill(prompt, **(options := fresh()))
    assert decode.tokens(prompt, kv_transfer_params=params, **options) == expected(GPT2, prompt)
    assert decode.metric("farbuf_load_seconds_count") == loads + 2
    assert_nothing_is_held(prefill, decode)
