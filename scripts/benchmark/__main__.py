"""Benchmarks farbuf against the raw transport and other libraries. Prints the table in docs/performance.md."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import fcntl
import itertools
import json
import os
import shlex
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

import ucx
from cases import GPU_CASES, HOST_CASES, Case, Figure
from table import table

SIOCSIFFLAGS, IFF_UP_RUNNING = 0x8914, 0x41
SECONDS_FOR_A_GROUP = 40

Column = dict[Case, Figure]


def farbuf_column(farbuf: list[str], cases: list[Case], seconds: float) -> Column:
    column = {}
    for case in cases:
        shape = f"--pages {case.pieces}x{case.piece}" if case.pieces > 1 else f"--size {case.piece}"
        flags = f"--json --transport {case.transport} --memory {'cuda:0' if case.gpu else 'host'} --op {case.op} "
        flags += f"--duration {seconds} --depth {case.depth} {shape}"
        row = json.loads(subprocess.check_output([*farbuf, "bench", *flags.split()]))["rows"][0]
        column[case] = Figure(row["p50Us" if case.latency else "bytesPerSecond"], row["ceilingBytesPerSecond"])
    return column


def ucx_column(perftest: str, cases: list[Case], tuned: bool) -> Column:
    column = {}
    for case in cases:
        if tuned and ucx.environment(case, True) == ucx.environment(case, False):
            continue
        try:
            column[case] = Figure(ucx.measure(perftest, case, tuned))
        except (subprocess.SubprocessError, IndexError, ValueError) as error:
            print(f"UCX could not run '{case.title}': {error}", file=sys.stderr)
    return column


def engine_column(python: str, name: str, cases: list[Case], seconds: float) -> Column:
    column = {}
    # Skip the cases whose transport this library lacks.
    lacking = {"NIXL": [], "Mooncake": ["shm"], "Gloo": ["shm", "cuda-ipc"]}[name]
    for (transport, _), members in itertools.groupby(cases, lambda case: (case.transport, case.gpu)):
        if transport in lacking:
            continue
        group = {case.title: case for case in members}
        described = json.dumps([dataclasses.asdict(case) for case in group.values()])
        command = [python, str(Path(__file__).with_name("pair.py")), name, str(seconds), described]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as pair:
            with contextlib.suppress(subprocess.TimeoutExpired):
                pair.wait(SECONDS_FOR_A_GROUP)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pair.pid, signal.SIGKILL)
            output = pair.communicate()[0]
        for result in (json.loads(line) for line in output.splitlines() if line.startswith('{"title"')):
            case = group.pop(result["title"])
            column[case] = Figure(result["figure"])
            if result["pieces"] < case.pieces:
                print(f"{name} ran '{case.title}' with {result['pieces']:,} pages", file=sys.stderr)
        for title in group:
            print(f"{name} could not run '{title}'", file=sys.stderr)
    return column


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--farbuf", default="node dist/cli/main.js", help="the command that runs farbuf")
    parser.add_argument("--ucx", help="the path of ucx_perftest")
    parser.add_argument("--engines", nargs="*", default=[], choices=["NIXL", "Mooncake", "Gloo"])
    parser.add_argument("--python", default=sys.executable, help="a Python that has PyTorch and those engines")
    parser.add_argument("--gpu", action="store_true", help="also run the GPU cases")
    parser.add_argument("--only", default="", help="run the cases whose title holds this text")
    parser.add_argument("--seconds", type=float, default=2, help="for each figure")
    parser.add_argument("--json", type=Path, help="also write the figures here, for plot.py")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()

    # The other libraries listen on every address, so the benchmark runs in a private network namespace.
    if not args.isolated:
        private = "-n" if os.geteuid() == 0 else "-rn"
        os.execvp("unshare", ["unshare", private, sys.executable, *sys.argv, "--isolated"])
    fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH14x", b"lo", IFF_UP_RUNNING))

    cases = [case for case in (GPU_CASES if args.gpu else []) + HOST_CASES if args.only in case.title]
    columns = {"farbuf": farbuf_column(shlex.split(args.farbuf), cases, args.seconds)}
    if args.ucx:
        columns["UCX"] = ucx_column(args.ucx, cases, tuned=False)
        columns["UCX, tuned"] = ucx_column(args.ucx, cases, tuned=True)
    for name in args.engines:
        columns[name] = engine_column(args.python, name, cases, args.seconds)
    print(table(cases, columns))
    if args.json:
        figures = {name: {case.title: it.value for case, it in column.items()} for name, column in columns.items()}
        args.json.write_text(json.dumps(figures))


if __name__ == "__main__":
    main()
