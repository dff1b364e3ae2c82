"""Times mlx-lm's first token with and without --prefill. Run it with the Python of the tests' vLLM environment."""

import os
import re
import statistics
import tempfile
from pathlib import Path

from compare import first_token_ms
from mlx_models import save_for_mlx
from servers import FARBUF, LLAMA, mlx_server, ships, vllm

ROUNDS = 3
PREFILLED = re.compile(r"prefilled (\d+) tokens in (\d+) ms, and (\d+) bytes came by \S+ in (\d+) ms")


def time_new_prompts(server):
    """The median time to first token, after one warm-up request. The prompts share no prefix, so no cache helps."""
    prompts = [f"{number}. {ships(28, number)}" for number in range(1 + ROUNDS)]
    first_token_ms(server.up(), model=server.model, prompt=prompts[0][:40])
    return statistics.median(first_token_ms(server, model=server.model, prompt=prompt) for prompt in prompts[1:])


def compare(folder):
    model = save_for_mlx(LLAMA, folder / "model")
    with mlx_server(folder / "alone.log", model) as alone:
        print(f"mlx-lm alone: {time_new_prompts(alone):.0f} ms", flush=True)
    with (
        vllm(folder / "vllm.log", LLAMA, FARBUF | {"kv_role": "kv_producer"}) as prefill,
        mlx_server(folder / "mlx.log", model, "--prefill", prefill.up().url) as mac,
    ):
        total = time_new_prompts(mac)
        logged = PREFILLED.findall(mac.log.read_text())[-ROUNDS:]
    assert len(logged) == ROUNDS, "by the measured speeds, vLLM was not worth asking"
    tokens, reading, size, moving = (statistics.median(map(int, column)) for column in zip(*logged, strict=True))
    print(
        f"with --prefill: {total:.0f} ms. vLLM reads {tokens} tokens in {reading} ms, {size} bytes move in {moving} ms"
    )


if __name__ == "__main__":
    os.environ.update(FARBUF_KEY=os.urandom(32).hex(), FARBUF_CONFIG="false")
    with tempfile.TemporaryDirectory() as scratch:
        compare(Path(scratch))
