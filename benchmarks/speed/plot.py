"""Draws the ratios in the file that `python -m benchmarks.speed --json FILE` wrote. It needs matplotlib."""

from __future__ import annotations

import argparse
import json
import statistics
from pathlib import Path

from matplotlib.figure import Figure


def draw(tables: dict[str, list[float]]) -> Figure:
    """A dot for each case, and a bar for the geometric mean."""
    figure = Figure(figsize=(7.5, 3), layout="constrained")
    axes = figure.subplots()
    for row, ratios in enumerate(tables.values()):
        mean = statistics.geometric_mean(ratios)
        axes.barh(row, mean - 1, left=1, height=0.6, color="#c9dcf2")
        axes.scatter(ratios, [row] * len(ratios), s=16, color="#1f5fa8", zorder=3)
        axes.text(1.01, row, f"{mean:.1f}x", transform=axes.get_yaxis_transform(), va="center", weight="bold")
    axes.axvline(1, color="#555555", linewidth=1)
    axes.set_xscale("log")
    ticks = [0.5, 1, 2, 5, 10, 20]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.set_yticks(range(len(tables)), list(tables))
    axes.invert_yaxis()
    axes.set_xlabel("torch.compile over tracer: each case, and the geometric mean")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed.plot", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    tables = json.loads(options.results.read_text())["tables"]
    ratios = {name: [each for each in table["ratios"].values() if each] for name, table in tables.items()}
    draw(ratios).savefig(options.picture, dpi=130)


if __name__ == "__main__":
    main()
