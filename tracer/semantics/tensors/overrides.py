"""`__torch_function__`: tensor subclasses and torch function modes get their say before an operator is recorded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tracer import reasons
from tracer.reasons import GraphBreak
from tracer.semantics.classes import inherits
from tracer.semantics.registry import Model, intercepts, models
from tracer.semantics.sequences import items_of
from tracer.semantics.space import Outcome, Space
from tracer.semantics.tensors.operators import operator_of
from tracer.torch_compat.kinds import PLAIN_TENSORS
from tracer.variables import SequenceVariable, VariableTracker, boolean


def overriders(space: Space, operands: Sequence[VariableTracker]) -> list[VariableTracker]:
    """The operands whose class has a `__torch_function__` of its own."""
    found = []
    for operand in map(space.look, operands):
        if isinstance(operand, SequenceVariable):
            found += overriders(space, items_of(space, operand))
        elif operand.cls.value not in PLAIN_TENSORS and hasattr(operand.cls.value, "__torch_function__"):
            if not inherits(space, operand.cls, "__torch_function__", torch._C._disabled_torch_function_impl):
                found.append(operand)
    return found


@models(torch._C._has_torch_function, torch._C._has_torch_function_unary, torch._C._has_torch_function_variadic)
def _has_torch_function(space: Space, *operands: VariableTracker) -> VariableTracker:
    return boolean(overriders(space, operands))


@intercepts
def _offer_to_overriders(function: Any, model: Model) -> Model:
    if operator_of(function) is None:
        return model

    def offering(space: Space, args: Sequence[VariableTracker], kwargs: Mapping[str, VariableTracker]) -> Outcome:
        if space.modes.at_entry.function_modes or overriders(space, (*args, *kwargs.values())):
            raise GraphBreak(reasons.UNSUPPORTED_TENSOR, kind="subclassed")
        return model(space, args, kwargs)

    return offering
