"""Backends that compile nothing. They measure a compiler from outside, so no figure rests on its own word."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

_LABEL = "benchmarks::graph"


class Replay:
    """Its graphs run once and from then on repeat that answer, which leaves the cost of guards and dispatch."""

    def __init__(self) -> None:
        self.runs = 0

    def __call__(self, module: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        answers = []

        def run(*args: Any) -> Any:
            self.runs += 1
            if not answers:
                answers.append(module(*args))
            return answers[0]

        return run


class Meter:
    """Runs each graph as it is, and can tell which operators ran inside one."""

    def __init__(self) -> None:
        self.compilations = 0

    def __call__(self, module: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        self.compilations += 1

        def run(*args: Any) -> Any:
            if not torch.autograd._profiler_enabled():
                return module(*args)
            with torch.profiler.record_function(_LABEL):
                return module(*args)

        return run


def count_operators(call: Callable[[], Any]) -> tuple[int, int]:
    """The outermost ATen operators that a call runs inside a Meter's graphs, and outside them."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        call()
    operators = (_callers(event) for event in profile.events() if event.name.startswith("aten::"))
    inside = [_LABEL in callers for callers in operators if not any(name.startswith("aten::") for name in callers)]
    return inside.count(True), inside.count(False)


def _callers(event: Any) -> list[str]:
    names = []
    while (event := event.cpu_parent) is not None:
        names.append(event.name)
    return names
