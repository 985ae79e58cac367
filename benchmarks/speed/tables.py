"""Turns samples into tables of ratios."""

from __future__ import annotations

import statistics
from typing import NamedTuple

from benchmarks.speed.sampling import COMPILERS, Row

_SHARE_THAT_MAY_BE_LOST = 0.05


class Table(NamedTuple):
    measure: str
    title: str
    unit: str
    figure: str = "value"
    row: int = 0
    """Which of the rows that `measure_case` gives."""


TABLES = {
    "call": Table("call", "What a compiled call costs besides its kernels", "µs"),
    "capture": Table("capture", "Time in the front end over a workload's steps", "s"),
    "memory": Table("capture", "Peak memory of a process that captures a workload and runs it", "MB", figure="peak"),
    "steady": Table("steady", "A settled step through Inductor", "ms"),
    "cold start": Table("start", "Time to the first result through Inductor, with empty caches", "s"),
    "warm start": Table("start", "Time to the first result through Inductor, in a second process", "s", row=1),
}


def ratio(table: Table, row: Row) -> float | None:
    """Above 1 the tracer is better. None if it has captured less, which is no way to win, or a figure is noise."""
    ours, theirs = (row[compiler] for compiler in COMPILERS)
    captures_less = ours.get("share", 1) < theirs.get("share", 1) - _SHARE_THAT_MAY_BE_LOST
    if captures_less or min(ours[table.figure], theirs[table.figure]) <= 0:
        return None
    return theirs[table.figure] / ours[table.figure]


def as_markdown(table: Table, rows: dict[str, Row]) -> str:
    first = next(iter(rows.values()))
    columns = [name for name in ("eager", *COMPILERS) if name in first]
    lines = [["", *(f"{name}, {table.unit}" for name in columns), "ratio"], ["---", *["--:"] * (len(columns) + 1)]]
    ratios = {case: ratio(table, row) for case, row in rows.items()}
    for case, row in rows.items():
        lines.append([case, *(_cell(table, row[name]) for name in columns), _times(ratios[case])])
    found = [each for each in ratios.values() if each is not None]
    mean = _times(statistics.geometric_mean(found) if found else None)
    lines.append(["geometric mean", *[""] * len(columns), mean])
    return "\n".join([f"{table.title}:", "", *(f"| {' | '.join(line)} |" for line in lines), ""])


def _cell(table: Table, sample: dict[str, float]) -> str:
    value = sample[table.figure]
    text = f"{value:.0f}" if value >= 100 else f"{value:.2f}"
    return f"{text} ({sample['share']:.0%} in graphs)" if "share" in sample and table.figure == "value" else text


def _times(value: float | None) -> str:
    return "no ratio" if value is None else f"{value:.2f}x"
