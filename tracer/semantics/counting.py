"""A number from outside that the code adds to, as in `self.steps += 1`, will differ on the next call.

So it is symbolic from the first trace on, which saves the compilation that would find that out.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from tracer.guards.sources import Argument
from tracer.semantics.registry import Model, intercepts
from tracer.semantics.space import Outcome, Space
from tracer.variables import LazyVariable, VariableTracker


@intercepts
def _expect_change(function: Any, model: Model) -> Model:
    if function is not operator.iadd and function is not operator.isub:
        return model

    def counting(space: Space, args: Sequence[VariableTracker], kwargs: Mapping[str, VariableTracker]) -> Outcome:
        if args and type(total := args[0]) is LazyVariable and type(total.source) is not Argument:
            total.volatile |= type(total.value) in (int, float)
        return model(space, args, kwargs)

    return counting
