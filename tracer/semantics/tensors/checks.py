"""Checks of values that only the graph knows. If one fails there, plain Python runs and raises its own error."""

from __future__ import annotations

import os

import torch
from torch.fx.experimental import symbolic_shapes

from tracer.semantics.frames import inline
from tracer.semantics.registry import Looked, models
from tracer.semantics.space import Outcome, Space
from tracer.semantics.tensors.calls import function_operator, record
from tracer.semantics.tensors.overrides import without_overrides
from tracer.variables import NONE, TRUE, GraphScalar, TensorVariable, VariableTracker, boolean

_DISTRIBUTIONS = os.path.dirname(torch.distributions.__file__)


@models(torch._check_with)
def _check(space: Space, /, error_type: VariableTracker, cond: Looked, message: VariableTracker) -> Outcome:
    """Under `torch._check` and its kin. Shape inference may rely on the claim."""
    if not isinstance(cond, GraphScalar) or cond.kind is not bool:
        return inline(space, space.callee, (error_type, cond, message), {})  # type: ignore[arg-type]
    symbolic_shapes.expect_true(cond.symbol)
    space.hazards.note_possible_failure(len(space.epilogue.lines))
    space.graph.operator(torch._check, (cond.node,), {}, None)
    return NONE


@models(torch._is_all_true)
def _is_all_true(space: Space, valid: TensorVariable) -> VariableTracker:
    """Distributions ask this only to raise an error. So the graph checks it, and plain Python raises the error."""
    answer = record(space, function_operator(torch._is_all_true), [valid])
    if not space.frames[-1].routine.code.co_filename.startswith(_DISTRIBUTIONS) or not space.hazards.can_save:
        return answer
    with without_overrides(space):
        space.apply(torch._check, space.apply(torch.Tensor.item, answer))
    return TRUE


@models(symbolic_shapes.expect_true, symbolic_shapes.guard_or_false, symbolic_shapes.guard_or_true)
def _known_condition(space: Space, condition: bool, /, skip: int = 0) -> VariableTracker:
    return boolean(condition)
