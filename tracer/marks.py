"""The directives by which a program steers the tracer, such as `graph_break`, and the wrapper of a traced function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

import torch
from torch.compiler import is_dynamo_compiling

from tracer import _native
from tracer.support.tensors import mark_dimensions
from tracer.torch_compat.controls import calls_need_care

P = ParamSpec("P")
R = TypeVar("R")
Run = Callable[[Any, Any, Any], Any]
"""Makes a call, given as a function, its arguments and its keywords."""


def graph_break() -> None:
    """Ends the current graph here. Outside the tracer it does nothing."""


def disable(function: Callable[P, R]) -> Callable[P, R]:
    """Makes a function, and all that it calls, run as plain Python. A call of it is a graph break."""
    if not callable(function):
        raise TypeError(f"disable takes a function or another callable, not a value of type {type(function).__name__}")

    @functools.wraps(function, updated=())
    def disabled(*args: P.args, **kwargs: P.kwargs) -> R:
        return _native.call_unhooked(function, args, kwargs)

    return disabled


def mark_dynamic(tensor: torch.Tensor, dimension: int | Iterable[int]) -> None:
    """Makes these sizes of the tensor symbolic from the first call on."""
    mark_dimensions(tensor, _dimensions(tensor, dimension), dynamic=True)


def mark_static(tensor: torch.Tensor, dimension: int | Iterable[int] | None = None) -> None:
    """Keeps these sizes of the tensor, or all of them, fixed in the graph even when they change."""
    mark_dimensions(tensor, _dimensions(tensor, dimension), dynamic=False)


def _dimensions(tensor: torch.Tensor, given: int | Iterable[int] | None) -> set[int]:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"only a tensor's dimensions can be marked, not those of a {type(tensor).__name__}")
    rank = tensor.dim()
    dimensions = list(range(rank) if given is None else [given] if isinstance(given, int) else given)
    for dimension in dimensions:
        if not -rank <= dimension < rank:
            raise IndexError(f"a tensor of shape {tuple(tensor.shape)} has no dimension {dimension}")
    return {dimension % rank for dimension in dimensions}


def traced(target: Callable[..., Any], run: Run, run_with_care: Run) -> Callable[..., Any]:
    """Makes the wrapper that `trace` returns. A trace that meets the wrapper inlines the target, as does Dynamo."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return target(*args, **kwargs)
        return (run_with_care if calls_need_care() else run)(target, args, kwargs)

    return call


TRACED_CODE = traced(print, print, print).__code__
