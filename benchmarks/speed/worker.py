"""Takes one sample, in a process of its own: `python -m benchmarks.speed.worker MEASURE CASE COMPILER CLOCK FILE`."""

from __future__ import annotations

import contextlib
import importlib
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from benchmarks.speed.backends import Meter, count_operators
from benchmarks.speed.calls import CALLS, Clock, Compile
from benchmarks.workloads import WORKLOADS, Job

Sample = dict[str, float]
Outcome = tuple[Sample, Any]
"""The figures, and what the workload gave, to be compared with eager's."""

_ROUNDS = 5


def _cpu_seconds() -> float:
    """Of this process and its finished children, which include the C++ compiler."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _peak_megabytes() -> float:
    with contextlib.suppress(FileNotFoundError):  # On Linux, ru_maxrss starts from the parent's peak.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2


def _load(compiler: str) -> Compile:
    if compiler == "eager":
        return lambda target, backend: target
    return importlib.import_module("tracer").trace if compiler == "tracer" else torch.compile


def _run(job: Job, function: Callable[..., Any], steps: range, clock: Clock) -> tuple[Any, float]:
    """The last result, and the seconds inside the calls."""
    result, seconds = None, 0.0
    for step in steps:
        call = job.prepare(function, step)
        start = clock()
        result = call()
        seconds += clock() - start
    return result, seconds


def call(case: str, compiler: str, clock: Clock) -> Outcome:
    with torch.no_grad():
        return {"value": CALLS[case](_load(compiler), clock)}, None


def capture(case: str, compiler: str, clock: Clock) -> Outcome:
    """What a workload's steps take beyond eager's, with a backend that compiles nothing."""
    workload, compile, meter = WORKLOADS[case], _load(compiler), Meter()
    compile(lambda x: x + 1, backend=Meter())(torch.ones(2))
    totals = []
    for compiles in (False, False, True):  # The first pass pays for lazy imports.
        job = function = result = None  # The last model is freed ahead of the next.
        job = workload.build()
        function = compile(job.target, backend=meter) if compiles else job.target
        result, seconds = _run(job, function, range(workload.steps), clock)
        totals.append(seconds)
    sample, observed = {"value": totals[2] - totals[1], "peak": _peak_megabytes()}, job.observe(result)
    return {**sample, "share": _share_in_graphs(job, function, meter, workload.steps)}, observed


def _share_in_graphs(job: Job, function: Callable[..., Any], meter: Meter, first_step: int) -> float:
    """Compiling runs operators of its own, so this tries for a call that compiles nothing."""
    for step in range(first_step, first_step + 3):
        before = meter.compilations
        inside, outside = count_operators(job.prepare(function, step))
        if meter.compilations == before:
            break
    return inside / (inside + outside)


def steady(case: str, compiler: str, clock: Clock) -> Outcome:
    """Milliseconds for a step, after a round in which all is compiled."""
    workload = WORKLOADS[case]
    job, steps = workload.build(), workload.steps
    function, rounds = _load(compiler)(job.target, backend="inductor"), []
    for first in range(0, (_ROUNDS + 1) * steps, steps):
        result, seconds = _run(job, function, range(first, first + steps), clock)
        rounds.append(seconds / steps * 1e3)
    return {"value": statistics.median(rounds[1:])}, job.observe(result)


def start(case: str, compiler: str, clock: Clock) -> Outcome:
    """Seconds to the first result. The user waits for the compiler's imports too, so they count."""
    job = WORKLOADS[case].build()
    began = clock()
    function = _load(compiler)(job.target, backend="inductor")
    setup = clock() - began
    result, seconds = _run(job, function, range(1), clock)
    return {"value": setup + seconds}, job.observe(result)


MEASURES = {measure.__name__: measure for measure in (call, capture, steady, start)}
CLOCKS = {"cpu": _cpu_seconds, "wall": time.perf_counter}

if __name__ == "__main__":
    measure, case, compiler, clock, file = sys.argv[1:]
    torch.set_num_threads(1)
    torch.save(MEASURES[measure](case, compiler, CLOCKS[clock]), file)
