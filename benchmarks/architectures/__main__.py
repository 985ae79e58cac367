"""Runs each architecture under the tracer and under `torch.compile`, and checks both against plain Python.

Both get a backend that runs graphs as they are, so the time is that of capture alone.
"""

from __future__ import annotations

import argparse
import collections
import dataclasses
import functools
import importlib.util
import logging
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._dynamo

import tracer
from benchmarks.architectures import hugging_face, others  # noqa: F401 (importing them fills the catalogue)
from benchmarks.architectures.catalogue import CATALOGUE
from benchmarks.workloads import Workload

STEADY, VARYING = (0, 0, 0), (0, 1, 2, 3)
"""What is added to the varying size on each call."""


@dataclasses.dataclass
class Measurement:
    compiled: int = 0
    runs: int = 0
    """How many graphs the last call ran."""
    seconds: float = 0.0
    causes: list[str] = dataclasses.field(default_factory=list)
    """Each place where a graph breaks, or where code is left to plain Python."""
    recompiles: list[str] = dataclasses.field(default_factory=list)
    failure: str = ""

    def backend(self, module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        self.compiled += 1

        def run(*args: Any) -> Any:
            self.runs += 1
            return module(*args)

        return run

    @property
    def is_whole(self) -> bool:
        return self.runs == 1 and not self.causes and not self.failure

    def __str__(self) -> str:
        if self.failure:
            return f"{self.failure[:32]:>32}"
        return f"{self.runs:8}{len(self.causes):8}{self.compiled:9}{self.seconds:7.1f}"


def observe(workload: Workload, sizes: Sequence[int], wrap: Callable[[Any], Any], meter: Measurement) -> list[Any]:
    job = workload.build()
    function, seen = wrap(job.target), []
    for extra in sizes:
        call = job.prepare(function, extra)
        meter.runs, started = 0, time.process_time()
        result = call()
        meter.seconds += time.process_time() - started
        seen.append(job.observe(result))
    return seen


def assert_same(actual: Any, expected: Any) -> None:
    if isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, (list, tuple)):
        assert len(actual) == len(expected), f"{len(actual)} items where eager has {len(expected)}"
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, torch.Tensor):
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, equal_nan=True)
    else:
        assert actual == expected, f"{actual!r} where eager has {expected!r}"


def measure(compiler: Callable[..., Any], workload: Workload, sizes: Sequence[int], expected: Any) -> Measurement:
    meter = Measurement()
    try:
        actual = observe(workload, sizes, functools.partial(compiler, backend=meter.backend), meter)
    except Exception as error:
        meter.failure = f"raises {type(error).__name__}: {error}"
        return meter
    try:
        assert_same(actual, expected)
    except AssertionError as error:
        meter.failure = f"differs: {' '.join(str(error).split())}"
    return meter


def measure_tracer(workload: Workload, sizes: Sequence[int], expected: Any) -> Measurement:
    tracer.reset()
    with tracer.record() as report:
        meter = measure(tracer.trace, workload, sizes, expected)
    for each in (*report.breaks, *report.fallbacks):
        meter.causes.append(f"{each.what} ({each.stack[-1].file}:{each.stack[-1].line})")
    meter.recompiles = [each.cause for each in report.recompiles]
    return meter


def measure_torch_compile(workload: Workload, sizes: Sequence[int], expected: Any) -> Measurement:
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    meter = measure(torch.compile, workload, sizes, expected)
    meter.causes = [text.partition("\n")[0] for text in torch._dynamo.utils.counters["graph_break"]]
    return meter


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
