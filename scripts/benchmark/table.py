"""Formats the benchmark's results as a Markdown table."""

from __future__ import annotations

from cases import Case, Figure


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def cell(case: Case, figure: Figure | None) -> str:
    if figure is None:
        return "-"
    return f"{number(figure.value)} µs" if case.latency else number(figure.value / 1e9)


def table(cases: list[Case], columns: dict[str, dict[Case, Figure]]) -> str:
    others = [name for name in columns if name != "farbuf"]
    rows = [["Work, in GB/s", "farbuf", "Ceiling", "Share", *others, "Against the best"]]
    rows.append(["---", *["--:"] * (len(rows[0]) - 1)])
    for case in cases:
        ours, theirs = columns["farbuf"][case], [columns[name].get(case) for name in others]
        ceiling = [number(ours.ceiling / 1e9), f"{ours.value / ours.ceiling:.0%}"] if ours.ceiling else ["-", "-"]
        leads = [it.value / ours.value if case.latency else ours.value / it.value for it in theirs if it]
        lead = f"{number(min(leads))}×" if leads else "-"
        rows.append([case.title, cell(case, ours), *ceiling, *(cell(case, it) for it in theirs), lead])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
