"""Runs a case through ucx_perftest."""

from __future__ import annotations

import itertools
import os
import subprocess
import time

from cases import MIB, Case

ports = itertools.count(14400)

# Over TCP, UCX's default 8 KiB segments make it spend most of its time in system calls and device copies.
LARGE_SEGMENTS = {"UCX_TCP_TX_SEG_SIZE": "1M", "UCX_TCP_RX_SEG_SIZE": "1M"}


def environment(case: Case, tuned: bool) -> dict[str, str]:
    """UCX's environment variables for a case. They also apply to NIXL, which runs on UCX."""
    transports = {"shm": "sm,tcp", "tcp": "tcp,cuda_copy" if case.gpu else "tcp", "cuda-ipc": "tcp,cuda_copy,cuda_ipc"}
    segments = LARGE_SEGMENTS if tuned and case.transport == "tcp" and case.piece >= MIB else {}
    return {"UCX_TLS": transports[case.transport], "UCX_NET_DEVICES": "lo", **segments}


def operations(case: Case) -> int:
    """Returns how many transfers take about a second. Each moves one piece, so the pieces are not shuffled."""
    if case.piece < MIB:
        return 5_000 if case.latency and case.gpu else 20_000
    # UCX's read over cuda-ipc is thousands of times slower than its write.
    on_one_gpu = case.transport == "cuda-ipc" and case.op == "write"
    return 1_000 if on_one_gpu else max(1, (512 if case.gpu else 2_048) * MIB // case.piece)


def measure(perftest: str, case: Case, tuned: bool) -> float:
    test = "tag_lat" if case.latency else {"write": "ucp_put_bw", "read": "ucp_get"}[case.op]
    port, count = next(ports), operations(case)
    flags = f"-p {port} -f -t {test} -s {case.piece} -n {count} -w {max(1, count // 20)}".split()
    flags += ["-m", "cuda"] if case.gpu else []
    env = {**os.environ, **environment(case, tuned)}
    with subprocess.Popen([perftest, *flags], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for_listener(port)
            output = subprocess.check_output([perftest, "127.0.0.1", *flags], env=env, text=True, timeout=30)
        finally:
            server.kill()
    columns = output.strip().splitlines()[-1].split()
    # ucx_perftest reports half a round trip as the latency, and its "MB" is a MiB.
    return 2 * float(columns[1]) if case.latency else float(columns[5]) * MIB


def wait_for_listener(port: int) -> None:
    for _ in range(500):
        with open("/proc/net/tcp", encoding="ascii") as table:
            if f":{port:04X} 00000000:0000 0A" in table.read():
                return
        time.sleep(0.02)
