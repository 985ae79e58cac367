"""Typed state that a model keeps for the length of one trace."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar, cast

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class HasModelState(Protocol):
    """The part of a space that holds the values of all `PerTrace`s."""

    @property
    def model_state(self) -> dict[PerTrace[Any], Any]:
        """Only `PerTrace` reads or writes this."""


class PerTrace(Generic[T]):
    """A slot that has a separate value in each trace. It is declared at module level, as a `ContextVar` is.

    `make` gives a trace's first value. A change to the value survives a call that is taken back, unless it is made
    through `space.undo`.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make

    def of(self, space: HasModelState) -> T:
        state = space.model_state
        value: T = state[self] if self in state else state.setdefault(self, self._make())
        return value


def once_per_trace(function: F) -> F:
    """Memoises `function(space, *args)` for one trace. That suits a question whose answer the first call guards."""
    answers = PerTrace[dict[tuple[Any, ...], Any]](dict)

    @functools.wraps(function)
    def remembering(space: HasModelState, *args: Any) -> Any:
        known = answers.of(space)
        if args not in known:
            known[args] = function(space, *args)
        return known[args]

    return cast(F, remembering)
