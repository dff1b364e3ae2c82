#!/usr/bin/env python3
"""Sends a 5 GB safetensors file through cuda:0 on two nodes and back, over each transport. Needs a GPU and PyTorch."""

from __future__ import annotations

import argparse
import contextlib
import hashlib
import json
import os
import secrets
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

TENSORS, TENSOR_BYTES = 20, 250_000_000

# This code runs in its own process, to keep PyTorch out of the main script. Each `farbuf cp` is forked from the main
# script, whose memory therefore counts towards the peak that is reported for the copy.
WRITE_MODEL = f"""
import sys, torch
from safetensors.torch import save_file
layer = lambda: torch.randn({TENSOR_BYTES // 2}, dtype=torch.bfloat16, device="cuda").cpu()
save_file({{f"layer.{{i}}": layer() for i in range({TENSORS})}}, sys.argv[1])
"""


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def serving(farbuf: list[str]) -> Iterator[str]:
    with subprocess.Popen([*farbuf, "serve", "--json", "--listen", "127.0.0.1:0"], stdout=subprocess.PIPE) as node:
        assert node.stdout
        try:
            yield json.loads(node.stdout.readline())["url"]
        finally:
            node.terminate()


def copy(farbuf: list[str], step: str, *arguments: str) -> None:
    with subprocess.Popen([*farbuf, "cp", "--json", *arguments], stdout=subprocess.PIPE) as process:
        assert process.stdout
        result = json.load(process.stdout)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"{step} failed: {result}")
    rate, path = result["bytes"] / result["seconds"] / 1e9, result["path"]
    print(f"  {step}: {rate:.1f} GB/s over {path['transport']}, peak {usage.ru_maxrss * 1024 / 1e6:.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--farbuf", default="release/farbuf-linux-x64", help="the command that runs farbuf")
    farbuf = shlex.split(parser.parse_args().farbuf)
    os.environ["FARBUF_KEY"] = secrets.token_hex(32)

    with tempfile.TemporaryDirectory() as folder, serving(farbuf) as first, serving(farbuf) as second:
        original, returned = Path(folder, "model.safetensors"), Path(folder, "returned.safetensors")
        subprocess.run([sys.executable, "-c", WRITE_MODEL, original], check=True)
        expected = sha256(original)
        for transport in ("tcp", "cuda-ipc"):
            print(f"{original.stat().st_size:,} bytes over {transport}")
            forced, on_gpu = ["--transport", transport], ["--memory", "cuda:0"]
            # cuda-ipc needs a source in GPU memory, so it cannot be forced for the copy from the file.
            way_in = forced if transport == "tcp" else []
            copy(farbuf, "file to node", str(original), f"{first}/model", *on_gpu, *way_in)
            copy(farbuf, "node to node", f"{first}/model", f"{second}/model", *on_gpu, *forced)
            copy(farbuf, "node to file", f"{second}/model", str(returned), *forced)
            if sha256(returned) != expected:
                sys.exit("the file came back changed")
            print(f"  SHA-256 equal: {expected}")
            returned.unlink()


if __name__ == "__main__":
    main()
