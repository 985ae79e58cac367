"""What code says to a compiler: our own marks, and torch's twins of them."""

from __future__ import annotations

import os
from typing import Any, NoReturn

import torch
import torch._compile
from torch.fx.experimental import symbolic_shapes

from tracer import marks, reasons
from tracer.reasons import GraphBreak
from tracer.semantics.fields import field, looked_field
from tracer.semantics.frames import code_of, inline
from tracer.semantics.registry import Looked, models, models_each
from tracer.semantics.sequences import items_of
from tracer.semantics.space import Outcome, Space
from tracer.semantics.tensors.calls import function_operator, record
from tracer.semantics.tensors.overrides import without_overrides
from tracer.torch_compat.libraries import is_torch_optim
from tracer.variables import NONE, TRUE, GraphScalar, TensorVariable, VariableTracker, boolean

_DISTRIBUTIONS = os.path.dirname(torch.distributions.__file__)


@models(marks.graph_break)
def _graph_break(space: Space) -> NoReturn:
    raise GraphBreak(reasons.EXPLICIT)


def wrapped_function(space: Space, name: str) -> VariableTracker:
    """A free variable of the wrapper that is being modelled."""
    wrapper: Any = space.callee
    cells = items_of(space, looked_field(space, wrapper, "__closure__"))
    return field(space, space.look(cells[code_of(space, wrapper).co_freevars.index(name)]), "cell_contents") or NONE


@models(marks.disable(print))
def _disabled(space: Space, /, *args: VariableTracker, **kwargs: VariableTracker) -> NoReturn:
    raise GraphBreak(reasons.DISABLED, function=getattr(space.callee.value, "__qualname__", "a callable"))


@models(marks.TRACED_CODE)
def _already_traced(space: Space, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    return space.begin(wrapped_function(space, "target"), args, kwargs)


@models(torch._compile._disable_dynamo(print))
def _hidden_from_dynamo(space: Space, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    """Torch puts this on its own functions that Dynamo can't trace."""
    return space.begin(wrapped_function(space, "fn"), args, kwargs)


@models(torch.compiler.is_compiling, torch.compiler.is_dynamo_compiling)
def _is_compiling(space: Space) -> VariableTracker:
    """Torch's optimizers are told no, or they would do in float32 what eager mode does in Python's precision."""
    return boolean(not is_torch_optim(space.frames[-1].routine.code.co_filename))


@models_each(torch._check, torch._check_value, torch._check_index)
def _check(space: Space, function: Any, condition: Looked, /, message: VariableTracker = NONE) -> Outcome:
    """A claim about a data-dependent number is checked in the graph, and shape inference may rely on it."""
    if not isinstance(condition, GraphScalar) or condition.kind is not bool:
        return inline(space, space.callee, (condition, message), {})  # type: ignore[arg-type]
    symbolic_shapes.expect_true(condition.symbol)
    space.hazards.note_possible_failure(len(space.epilogue.lines))
    space.graph.operator(torch._check, (condition.node,), {}, None)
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


def _group_tensors(lists: list[list[Any]], with_indices: bool = False) -> dict[Any, Any]:
    groups: dict[Any, Any] = {}
    for index, first in enumerate(lists[0]):
        key = first.device, first.dtype
        if key not in groups:
            groups[key] = [[] for _ in lists], []
        for group, tensors in zip(groups[key][0], lists, strict=True):
            if tensors:
                group.append(tensors[index])
        if with_indices:
            groups[key][1].append(index)
    return groups


@models(torch._C._group_tensors_by_device_and_dtype)
def _group(space: Space, *args: VariableTracker) -> Outcome:
    return space.hand_over(_group_tensors, *args)
