"""Plots the benchmark's --json output. Usage: python3 scripts/benchmark/plot.py FIGURES.json docs/performance.svg"""

from __future__ import annotations

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

MARKERS = "oxPs^v"


def main(source: str, destination: str) -> None:
    columns: dict[str, dict[str, float]] = json.loads(Path(source).read_text())
    titles = [title for title in columns["farbuf"] if "8 bytes" not in title]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "farbuf", "font.family": "sans-serif"})
    figure, axes = plt.subplots(figsize=(9, 5), layout="constrained")
    for (name, column), marker in zip(columns.items(), MARKERS, strict=False):
        rows = [row for row, title in enumerate(titles) if title in column]
        rates = [column[titles[row]] / 1e9 for row in rows]
        axes.scatter(rates, rows, label=name, marker=marker, s=110 if name == "farbuf" else 30, zorder=2)
    axes.set_yticks(range(len(titles)), [title.replace("`", "") for title in titles])
    axes.set(xscale="log", xlabel="GB/s, on a logarithmic scale")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.grid(color="0.9")
    axes.legend(loc="lower right")
    figure.savefig(destination, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
