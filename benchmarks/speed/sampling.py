"""Runs the workers: fresh processes, the compilers in turn, each result checked against eager's."""

from __future__ import annotations

import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch

from benchmarks.speed.worker import Outcome, Sample
from benchmarks.workloads import WORKLOADS

COMPILERS = ("tracer", "torch.compile")
Row = dict[str, Sample]
"""The median sample of each compiler."""

_CHECKOUT = Path(__file__).parents[2]


class Failure(Exception):
    """A worker has failed or has a wrong result, so its case has no figure."""


def measure_case(measure: str, case: str, repeats: int, clock: str) -> list[Row]:
    """One row, or for `start` two: with empty caches, and then with those that the first process has left."""
    rows: list[dict[str, list[Sample]]] = [defaultdict(list) for _ in range(2 if measure == "start" else 1)]
    tolerance = WORKLOADS[case].tolerance if measure in ("steady", "start") else None
    expected = None
    for repeat in range(repeats):
        if measure == "steady" or (measure != "call" and repeat == 0):
            with tempfile.TemporaryDirectory() as folder:
                sample, expected = _work(measure, case, "eager", clock, Path(folder))
            for row in rows if measure != "capture" else ():
                row["eager"].append(sample)
        for compiler in reversed(COMPILERS) if repeat % 2 else COMPILERS:
            with tempfile.TemporaryDirectory() as folder:
                for row in rows:
                    sample, observed = _work(measure, case, compiler, clock, Path(folder))
                    if not agrees(observed, expected, tolerance):
                        raise Failure(f"the result of {compiler} is not eager's")
                    row[compiler].append(sample)
    return [{compiler: _median(samples) for compiler, samples in row.items()} for row in rows]


def _work(measure: str, case: str, compiler: str, clock: str, folder: Path) -> Outcome:
    # Inductor keeps its precompiled headers under TMPDIR, wherever its cache is.
    caches = ["TRACER_CACHE_DIR", *(["TORCHINDUCTOR_CACHE_DIR", "TMPDIR"] if measure == "start" else [])]
    environment = dict(os.environ)
    for variable in caches:
        (folder / variable).mkdir(exist_ok=True)
        environment[variable] = str(folder / variable)
    if clock == "cpu":
        environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # A pool of workers would hide its CPU time.
    command = [sys.executable, "-m", "benchmarks.speed.worker", measure, case, compiler, clock, str(folder / "result")]
    done = subprocess.run(command, cwd=_CHECKOUT, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        last_words = done.stderr.strip().rpartition("\n")[2][:300]
        raise Failure(f"{compiler} exited with {done.returncode}: {last_words}")
    outcome: Outcome = torch.load(folder / "result", weights_only=False)
    return outcome


def _median(samples: list[Sample]) -> Sample:
    return {name: statistics.median(sample[name] for sample in samples) for name in samples[0]}


def agrees(actual: Any, expected: Any, tolerance: float | None) -> bool:
    """Compares what `Job.observe` gives. With no tolerance, torch's own for the dtype holds."""
    if type(actual) is not type(expected):
        return False
    if isinstance(expected, torch.Tensor):
        try:
            torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
        except AssertionError:
            return False
        return bool(actual.requires_grad == expected.requires_grad)
    if isinstance(expected, dict):
        return agrees(list(actual.items()), list(expected.items()), tolerance)
    if isinstance(expected, (list, tuple)):
        pairs = zip(actual, expected, strict=False)
        return len(actual) == len(expected) and all(agrees(*pair, tolerance) for pair in pairs)
    if isinstance(expected, float):
        return math.isclose(actual, expected, rel_tol=tolerance or 1e-6, abs_tol=tolerance or 1e-9)
    return bool(actual == expected)
