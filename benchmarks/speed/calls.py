"""The microseconds that a compiled call costs besides its kernels."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.speed.backends import Replay, count_operators

Clock = Callable[[], float]
Compile = Callable[..., Any]

_BATCHES = 15


def _trivial(x: Tensor) -> Tensor:
    return x + 1


def _branches(x: Tensor) -> Tensor:
    if (x := x + 1).sum() < 0:
        return x
    if (x := x * 2).sum() < 0:
        return x
    if (x := x + 3).sum() < 0:
        return x
    if (x := x * 4).sum() < 0:
        return x
    return x + 5


def _microseconds(function: Callable[[Tensor], Any], x: Tensor, clock: Clock, calls: int) -> float:
    def batch() -> float:
        start = clock()
        for _ in range(calls):
            function(x)
        return (clock() - start) / calls * 1e6

    batch()
    return statistics.median(batch() for _ in range(_BATCHES))


def _overhead(compile: Compile, clock: Clock, target: Any, graphs: int, calls: int) -> float:
    backend, x = Replay(), torch.ones(4)
    compiled = compile(target, backend=backend)
    compiled(x)
    backend.runs = 0
    torch.testing.assert_close(compiled(x), target(x))
    assert backend.runs == graphs, f"{backend.runs} graphs ran where {graphs} should"
    return _microseconds(compiled, x, clock, calls)


def trivial_inductor(compile: Compile, clock: Clock) -> float:
    compiled, x = compile(_trivial, backend="inductor"), torch.ones(4)
    torch.testing.assert_close(compiled(x), _trivial(x))
    microseconds = _microseconds(compiled, x, clock, calls=3000)
    assert count_operators(lambda: compiled(x)) == (0, 0), "ATen operators ran in place of Inductor's kernel"
    return microseconds


def trivial_dispatch(compile: Compile, clock: Clock) -> float:
    return _overhead(compile, clock, _trivial, graphs=1, calls=5000)


def guards_200_parameters(compile: Compile, clock: Clock) -> float:
    return _overhead(compile, clock, nn.Sequential(*(nn.Linear(4, 4) for _ in range(100))), graphs=1, calls=500)


def graph_break(compile: Compile, clock: Clock) -> float:
    """What each of four branches on a tensor adds to a call."""
    return (_overhead(compile, clock, _branches, graphs=5, calls=2000) - trivial_dispatch(compile, clock)) / 4


CALLS = {case.__name__: case for case in (trivial_inductor, trivial_dispatch, guards_200_parameters, graph_break)}
