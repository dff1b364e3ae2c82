"""Starts vLLM servers and routers on loopback, using the programs of the current Python environment."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent
LLAMA, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
FARBUF = {"kv_connector": "FarbufConnector", "kv_connector_module_path": "farbuf.vllm"}

ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NIXL_SIDE_CHANNEL_HOST": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "UCX_NET_DEVICES": "lo",
    "OMP_NUM_THREADS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "PYTHONDONTWRITEBYTECODE": "",  # allow .pyc files, or every start recompiles PyTorch and vLLM
}

http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def ships(count, seed=0):
    """A prompt of `count` sentences, each about 14 tokens long."""
    lines = [f"Ship {i} left the harbour with {(i * 7 + seed) % 23} crates of tea." for i in range(count)]
    return " ".join(lines) + " The captain said"


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.1)


class Refused(Exception):
    """An HTTP error."""


class Server(contextlib.AbstractContextManager):
    """An HTTP server on a free loopback port, in its own process group. `command` must accept --host and --port."""

    def __init__(self, log, command, model, **environment):
        self.log, self.port, self.model, self.environment = log, free_port(), model, environment
        self.url = f"http://127.0.0.1:{self.port}"
        self.command = [str(word) for word in (*command, "--host", "127.0.0.1", "--port", self.port)]
        self.start()

    def start(self):
        with self.log.open("a") as output:
            environment = os.environ | ENVIRONMENT | self.environment
            self.process = subprocess.Popen(
                self.command, env=environment, stdout=output, stderr=output, start_new_session=True
            )
        return self

    def is_healthy(self):
        assert self.process.poll() is None, f"{self.log.stem} has ended:\n{self.log.read_text()[-6000:]}"
        with contextlib.suppress(OSError), http.open(self.url + "/health", timeout=30):
            return True
        return False

    def up(self):
        eventually(self.is_healthy, 900)
        return self

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.wait()

    def __exit__(self, *_):
        self.kill()

    def cpu_seconds(self):
        top = psutil.Process(self.process.pid)
        return sum(sum(each.cpu_times()[:2]) for each in [top, *top.children(recursive=True)])

    def open(self, path, body, timeout=600):
        request = urllib.request.Request(
            self.url + path, json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        try:
            return http.open(request, timeout=timeout)
        except urllib.error.HTTPError as error:
            raise Refused(f"{error.code}: {error.read().decode()}") from None

    def post(self, path, body, timeout=600):
        with self.open(path, body, timeout) as reply:
            return json.load(reply)

    def complete(self, prompt, max_tokens=12, timeout=600, **options):
        body = {"model": self.model, "prompt": prompt, "max_tokens": max_tokens}
        return self.post("/v1/completions", body | {"temperature": 0, "return_token_ids": True} | options, timeout)

    def tokens(self, prompt, **options):
        return self.complete(prompt, **options)["choices"][0]["token_ids"]

    def prefill(self, prompt, **options):
        """Requests a prefill, as a router would, and returns the `kv_transfer_params` for the decoder."""
        options = {"max_tokens": 1, "kv_transfer_params": {"do_remote_decode": True}} | options
        return self.complete(prompt, **options)["kv_transfer_params"]

    def is_pool_empty(self):
        """Whether the KV cache is unused. Sends a request first, because an idle vLLM does not update its metrics."""
        return self.tokens("a", max_tokens=1) and not self.metric("kv_cache_usage_perc")

    def metric(self, name):
        with http.open(self.url + "/metrics", timeout=60) as reply:
            return sum(map(float, re.findall(rf"^vllm:{name}{{.*}} (\S+)$", reply.read().decode(), re.M)))


def vllm(log, model, connector, *options, **environment):
    command = [BIN / "vllm", "serve", model, "--dtype", "float32", "--enforce-eager"]
    command += ["--max-model-len", 1024, "--max-num-seqs", 8, "--kv-cache-memory-bytes", 400_000_000]
    command += ["--kv-transfer-config", json.dumps(connector), *options]
    return Server(log, command, model, VLLM_NIXL_SIDE_CHANNEL_PORT=str(free_port()), **environment)


def router(log, prefill, decode):
    command = [BIN / "vllm-router", "--policy", "round_robin", "--worker-startup-check-interval", 1]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    command += ["--vllm-pd-disaggregation", "--prefill", prefill.url, "--decode", decode.url]
    return Server(log, command, prefill.model)


def mlx_server(log, model, *options):
    return Server(log, [sys.executable, "-m", "farbuf.mlx", "--model", model, *options], "default_model")
