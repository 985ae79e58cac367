"""Runs each architecture under the tracer and under `torch.compile`, and checks both against plain Python.

Both get a backend that runs graphs as they are, so the time is that of capture alone.
"""

from __future__ import annotations

import argparse
import collections
import importlib.util
import logging
import os
import statistics
import sys
import tempfile
import warnings

from benchmarks.architectures import CATALOGUE
from benchmarks.architectures.measuring import Measurement, measure_torch_compile, measure_tracer, observe

STEADY, VARYING = (0, 0, 0), (0, 1, 2, 3)
"""What is added to the varying size on each call."""


def summarise(results: dict[str, list[Measurement]]) -> None:
    for name, column in results.items():
        right = [each for each in column if not each.failure]
        whole, compiled = sum(each.is_whole for each in right), sum(each.compiled for each in right)
        print(f"{name}: {len(right)} of {len(column)} agree with eager, and {whole} of those are one graph")
        print(f"    {compiled} graphs were captured in {sum(each.seconds for each in right):.0f} CPU seconds")
    pairs = [pair for pair in zip(*results.values(), strict=True) if not any(each.failure for each in pair)]
    if len(results) == 2 and pairs:
        ratio = statistics.geometric_mean(theirs.seconds / ours.seconds for ours, theirs in pairs)
        print(f"torch.compile takes {ratio:.1f} times as long to capture (geometric mean of {len(pairs)})")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.architectures", description=__doc__)
    parser.add_argument(
        "-k", default="", metavar="TEXTS", help="only names that hold one of these comma-separated texts"
    )
    parser.add_argument("--varying", action="store_true", help="change a size on every call")
    parser.add_argument("--tracer-only", action="store_true", help="leave torch.compile out")
    parser.add_argument("--why", action="store_true", help="list the tracer's breaks and recompilations")
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    names = [name for name in CATALOGUE if any(text in name for text in options.k.split(","))]
    if not names:
        sys.exit(f"no architecture matches {options.k!r}; there are: {', '.join(CATALOGUE)}")
    sides = {"tracer": measure_tracer} | ({} if options.tracer_only else {"torch.compile": measure_torch_compile})
    sizes, results = VARYING if options.varying else STEADY, collections.defaultdict(list)
    print(" " * 26 + "".join(f"{side:>32}" for side in sides))
    print(" " * 26 + "  graphs  breaks compiled  CPU s" * len(sides))
    for name in names:
        entry = CATALOGUE[name]
        if importlib.util.find_spec(entry.library) is None:
            print(f"{name:26}skipped: {entry.library} is not installed")
            continue
        expected = observe(entry.workload, sizes, lambda target: target, Measurement())
        for side, measure_side in sides.items():
            results[side].append(measure_side(entry.workload, sizes, expected))
        print(f"{name:26}" + "".join(str(column[-1]) for column in results.values()), flush=True)
        ours = results["tracer"][-1]
        for line in filter(None, [ours.failure, *ours.causes, *ours.recompiles] if options.why else [ours.failure]):
            print(f"    {line}")
    summarise(results)
    return int(any(each.failure for each in results["tracer"]))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as os.environ["TRACER_CACHE_DIR"]:
        sys.exit(main())
