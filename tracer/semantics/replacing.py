"""Registers a Python function to be traced in the place of a native one."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tracer.semantics.registry import F, add_model
from tracer.semantics.space import Mismatch, Outcome, Space
from tracer.variables import VariableTracker


def replaces(*targets: Any) -> Callable[[F], F]:
    """A call that doesn't fit the polyfill's signature runs natively, and so fails with CPython's own message."""

    def register(polyfill: F) -> F:
        signature = inspect.signature(polyfill)

        def model(space: Space, args: Sequence[VariableTracker], kwargs: Mapping[str, VariableTracker]) -> Outcome:
            try:
                signature.bind(*args, **kwargs)
            except TypeError:
                raise Mismatch from None
            return space.begin(space.literal(polyfill), args, kwargs)

        for target in targets:
            add_model(target, model)
        return polyfill

    return register
