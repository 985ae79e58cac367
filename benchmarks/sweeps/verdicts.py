"""Traces a model in inference and in a training step, with a backend that compiles nothing, and judges the capture."""

from __future__ import annotations

import argparse
import collections
import copy
import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import tracer

Inputs = dict[str, Any]
MOST_PARAMETERS = 40_000_000


def _step(model: Any, inputs: Inputs) -> torch.Tensor:
    result = next(each for each in tree_leaves(model(**inputs)) if torch.is_tensor(each) and each.is_floating_point())
    if model.training:
        result.square().mean().backward()
    return result.detach()


def _results(step: Any, model: Any, inputs: Inputs) -> list[Any]:
    torch.manual_seed(0)
    np.random.seed(0)
    results = []
    for _ in range(2):
        model.zero_grad()
        with torch.set_grad_enabled(model.training):
            results.append(step(model, inputs))
    return [results, [each.grad for each in model.parameters()]]


def verdict_of(model: Any, inputs: Inputs) -> str | None:
    """Gives "" for one graph that is compiled once, or for breaks only from a branch on a tensor's value on."""
    try:
        twin = copy.deepcopy(model)
        expected = _results(_step, copy.deepcopy(model), inputs)
    except Exception:
        return None
    try:
        with tracer.record() as report:
            actual = _results(tracer.trace(_step, backend="eager"), model, inputs)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5, equal_nan=True)
    except Exception as error:
        if _differs_when_told(twin, inputs, expected):
            return "its own code does something else if `is_compiling()` is true"
        return f"WRONG: {error!r:.200}"
    finally:
        tracer.reset()
    branches = any(each.reason == "tensor-branch" for each in report.breaks)
    excused = ("tensor-branch", "real-backward") if branches else ()
    stops = [each.what for each in (*report.breaks, *report.fallbacks) if each.reason not in excused]
    return next(iter(stops or [f"recompiles: {each.cause}" for each in report.recompiles if not branches]), "")


def _differs_when_told(model: Any, inputs: Inputs, expected: list[Any]) -> bool:
    try:
        with mock.patch("torch.compiler.is_compiling", lambda: True):
            torch.testing.assert_close(_results(_step, model, inputs), expected, rtol=1e-4, atol=1e-5, equal_nan=True)
    except Exception:
        return True
    return False


def sweep(module: str, purpose: str, kinds: Sequence[str], build: Callable[[str], tuple[Any, Inputs]]) -> int:
    """Runs a sweep's command. A kind that can't be built or run in eager mode is left out."""
    parser = argparse.ArgumentParser(f"python -m benchmarks.sweeps.{module}", description=purpose)
    parser.add_argument("kinds", nargs="*", help=f"architectures, such as {kinds[0]}; the default is all")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only each Nth architecture")
    options = parser.parse_args()
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    counts = collections.Counter[str | None]()
    for kind in options.kinds or kinds[:: max(options.every, 1)]:
        try:
            model, inputs = build(kind)
        except Exception:
            counts[None] += 2
            continue
        for mode in ("inference", "training"):
            counts[verdict := verdict_of(model.train(mode == "training"), inputs)] += 1
            if verdict:
                print(f"{kind}, {mode}: {verdict}", flush=True)
    left_out = counts.pop(None, 0)
    print(f"{counts['']} of {counts.total()} programs are captured as their code allows; {left_out} were left out")
    return int(any(str(verdict).startswith("WRONG") for verdict in counts))
