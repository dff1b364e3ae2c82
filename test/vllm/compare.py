"""Times FarbufConnector beside NixlConnector in one run. Run it with the Python of the tests' vLLM environment."""

import os
import statistics
import tempfile
import time
from pathlib import Path

from servers import FARBUF, LLAMA, router, ships, vllm

ROUNDS = 5
PROMPT = ships(28)
CONNECTORS = {
    "farbuf": (FARBUF, "farbuf_load_seconds"),
    "NIXL": ({"kv_connector": "NixlConnector"}, "nixl_xfer_time_seconds"),
}


def first_token_ms(server, **options):
    started = time.perf_counter()
    body = {"model": LLAMA, "prompt": PROMPT, "max_tokens": 2, "stream": True, **options}
    with server.open("/v1/completions", body) as reply:
        assert any(b'"choices"' in line for line in reply)
        elapsed = time.perf_counter() - started
        reply.read()
    return elapsed * 1000


def compare(logs):
    flag = "--no-enable-prefix-caching"
    for name, (connector, metric) in CONNECTORS.items():
        with (
            vllm(logs / "prefill.log", LLAMA, connector | {"kv_role": "kv_producer"}, flag) as prefill,
            vllm(logs / "decode.log", LLAMA, connector | {"kv_role": "kv_consumer"}, flag) as decode,
            router(logs / "router.log", prefill.up(), decode.up()) as front,
        ):
            first_token_ms(front.up())
            before = {part: decode.metric(f"{metric}_{part}") for part in ("sum", "count")}
            routed = statistics.median(first_token_ms(front) for _ in range(ROUNDS))
            after = statistics.median(
                first_token_ms(decode, kv_transfer_params=prefill.prefill(PROMPT)) for _ in range(ROUNDS)
            )
            seconds, count = [decode.metric(f"{metric}_{part}") - start for part, start in before.items()]
            print(
                f"{name}: first token {routed:.0f} ms, {after:.0f} ms after the prefill;",
                f"transfer {seconds / count * 1000:.1f} ms",
                flush=True,
            )


if __name__ == "__main__":
    os.environ.update(FARBUF_KEY=os.urandom(32).hex(), FARBUF_CONFIG="false")
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder))
