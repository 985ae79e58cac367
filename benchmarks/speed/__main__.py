"""Times the tracer beside torch.compile: fresh processes in turn, one thread, medians.

call     microseconds that a compiled call costs besides its kernels
capture  seconds in the front end, with a backend that compiles nothing; and peak memory
steady   milliseconds for a settled step through Inductor, beside eager
start    seconds to the first result through Inductor: with empty caches, then in a second process

A ratio is torch.compile's figure over the tracer's, so above 1 the tracer is better. A wrong result, or capturing
less than torch.compile does, fails the run. The Hugging Face workloads download their models on first use.
"""

from __future__ import annotations

import argparse
import json
import platform
import sys
from pathlib import Path

import torch

from benchmarks.speed.calls import CALLS
from benchmarks.speed.sampling import Failure, Row, measure_case
from benchmarks.speed.tables import TABLES, as_markdown, ratio
from benchmarks.speed.worker import MEASURES
from benchmarks.workloads import WORKLOADS

_THROUGH_INDUCTOR = "clippy_step,silero_stt,distilgpt2,train_mlp,train_small"
"""Inductor takes minutes for a model, so only these go through it unless `-k` says otherwise."""


def _parse() -> argparse.Namespace:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__, formatter_class=layout)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help="any of the four above; all by default")
    parser.add_argument("-k", metavar="TEXT[,TEXT]", help="only the cases whose name holds one of these")
    parser.add_argument("--repeats", type=int, default=3, help="processes for each figure (default: 3)")
    parser.add_argument("--wall", action="store_true", help="wall time with parallel builds, in place of CPU time")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures there")
    options = parser.parse_args()
    options.measures = options.measures or list(MEASURES)
    if unknown := [name for name in options.measures if name not in MEASURES]:
        parser.error(f"there is no measure {unknown[0]!r}: choose from {', '.join(MEASURES)}")
    if options.repeats < 1:
        parser.error("--repeats must be 1 or more")
    if not any(_cases(measure, options.k) for measure in options.measures):
        parser.error(f"no case matches {options.k!r}: choose from {', '.join([*CALLS, *WORKLOADS])}")
    return options


def _cases(measure: str, texts: str | None) -> list[str]:
    if texts is None:
        texts = _THROUGH_INDUCTOR if measure in ("steady", "start") else ""
    return [name for name in (CALLS if measure == "call" else WORKLOADS) if any(map(name.count, texts.split(",")))]


def _measure_all(measure: str, options: argparse.Namespace, failures: list[str]) -> dict[str, list[Row]]:
    measured = {}
    for case in _cases(measure, options.k):
        print(f"{measure}: {case}", file=sys.stderr, flush=True)
        try:
            measured[case] = measure_case(measure, case, options.repeats, "wall" if options.wall else "cpu")
        except Failure as failure:
            failures.append(f"{measure}, {case}: {failure}")
    return measured


def main() -> int:
    options, failures, results = _parse(), [], {}
    versions = {"python": platform.python_version(), "torch": str(torch.__version__), "machine": platform.machine()}
    for measure in options.measures:
        measured = _measure_all(measure, options, failures)
        for name, table in TABLES.items():
            if table.measure == measure and measured:
                rows = {case: found[table.row] for case, found in measured.items()}
                ratios = {case: ratio(table, row) for case, row in rows.items()}
                failures += [f"{name}, {case}: no fair ratio" for case in rows if ratios[case] is None]
                results[name] = {"unit": table.unit, "figure": table.figure, "rows": rows, "ratios": ratios}
                print(as_markdown(table, rows), flush=True)
        if options.json:
            options.json.write_text(json.dumps({**versions, "tables": results}, indent=1) + "\n")
    for failure in failures:
        print(f"Failed: {failure}", file=sys.stderr)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
