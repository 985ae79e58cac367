"""Models of whichever Python functions a program has marked, as `torch.compiler.allow_in_graph` does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracer.semantics.registry import F, Model, adapt

_BY_MARK: list[tuple[Callable[[Any], bool], Model]] = []


def models_marked(has_mark: Callable[[Any], bool]) -> Callable[[F], F]:
    def register(function: F) -> F:
        _BY_MARK.append((has_mark, adapt(function)))
        return function

    return register


def model_of_marked(function: Any) -> Model | None:
    """`function` is None for one that traced code has made."""
    return function and next((model for has_mark, model in _BY_MARK if has_mark(function)), None)
