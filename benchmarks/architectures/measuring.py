"""Runs one architecture under a compiler, and compares what it gives with plain Python."""

from __future__ import annotations

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._dynamo

import tracer
from benchmarks.workloads import Workload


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
