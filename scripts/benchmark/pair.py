"""Runs benchmark cases between two processes, with one library and one transport. Prints a JSON line per case."""

from __future__ import annotations

import json
import multiprocessing
import os
import statistics
import sys
import time
from collections import deque
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch

from cases import Case
from engines import ENGINES, Engine, Exchange, Lane, Start

# Each case is first timed with this many pages. A library too slow for the full case then gets fewer pages.
PROBE_PIECES = 1024


def repeat(starts: list[Start], seconds: float) -> tuple[list[float], float]:
    """Restarts each copy as it finishes, for `seconds`. Returns each copy's duration and the total time."""
    began, times = time.perf_counter(), []
    flying = deque((start, time.perf_counter(), start()) for start in starts)
    while flying:
        start, called, wait = flying.popleft()
        wait()
        now = time.perf_counter()
        times.append(now - called)
        if now - began < seconds:
            flying.append((start, now, start()))
    return times, time.perf_counter() - began


def run(
    engine: Engine, buffer: Any, case: Case, pieces: int, seconds: float, initiator: bool, exchange: Exchange
) -> float:
    random = np.random.default_rng()
    ours = [slot * case.pieces + random.permutation(case.pieces)[:pieces] for slot in range(case.depth)]
    lanes = [Lane(*sides) for sides in zip(ours, exchange(ours), strict=True)]
    words = buffer[: case.size * case.depth].view(torch.int64)
    words.random_()
    digest(words, case, lanes)  # waits for the GPU
    exchange("filled")

    figure = 0.0
    if initiator:
        starts = engine.prepare(case, lanes)
        repeat(starts[:1], seconds / 5)
        times, elapsed = repeat(starts, seconds)
        engine.finish(lanes)
        figure = statistics.median(times) * 1e6 if case.latency else len(times) * pieces * case.piece / elapsed
    else:
        engine.serve(case, lanes)()
    figure += float(exchange(figure))
    sums = digest(words, case, lanes)
    if exchange(sums) != sums:
        raise RuntimeError("the bytes did not arrive")
    return figure


def digest(words: Any, case: Case, lanes: list[Lane]) -> list[list[int]]:
    sums = words.view(-1, case.piece // 8).sum(1).cpu().numpy()
    return [sums[lane.ours].tolist() for lane in lanes]


def end(name: str, cases: list[Case], seconds: float, initiator: bool, pipe: Connection) -> None:
    def exchange(value: Any) -> Any:
        if initiator:
            pipe.send(value)
            return pipe.recv()
        theirs = pipe.recv()
        pipe.send(value)
        return theirs

    size = max(case.size * case.depth for case in cases)
    buffer = torch.zeros(size, dtype=torch.uint8, device="cuda" if cases[0].gpu else "cpu")
    engine = ENGINES[name](buffer, cases[0], initiator, exchange)
    for case in cases:
        pieces = case.pieces
        if pieces > PROBE_PIECES:
            rate = run(engine, buffer, case, PROBE_PIECES, 0, initiator, exchange)
            pieces = min(pieces, max(PROBE_PIECES, int(rate * seconds / case.piece / case.depth)))
        figure = run(engine, buffer, case, pieces, seconds, initiator, exchange)
        if initiator:
            print(json.dumps({"title": case.title, "figure": figure, "pieces": pieces}), flush=True)
    os._exit(0)  # some libraries hang during a normal shutdown


if __name__ == "__main__":
    engine_name, duration, described = sys.argv[1:]
    work = engine_name, [Case(**fields) for fields in json.loads(described)], float(duration)
    first, second = multiprocessing.Pipe()
    # Fork before CUDA or any library is initialized, since they do not survive a fork.
    if os.fork() == 0:
        first.close()
        end(*work, False, second)
    second.close()
    end(*work, True, first)
