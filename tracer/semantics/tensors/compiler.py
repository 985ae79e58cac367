"""What code says to a compiler: our own marks, and torch's twins of them."""

from __future__ import annotations

from typing import Any, NoReturn

import torch
import torch._compile

from tracer import marks, reasons
from tracer.reasons import GraphBreak
from tracer.semantics.fields import field, looked_field
from tracer.semantics.frames import code_of, inline
from tracer.semantics.marked import models_marked
from tracer.semantics.registry import models
from tracer.semantics.sequences import items_of
from tracer.semantics.space import Outcome, Space
from tracer.semantics.tensors.calls import function_operator, record
from tracer.semantics.values import apply_outside
from tracer.torch_compat.dynamo_marks import (
    constant_result,
    is_allowed_in_graph,
    is_assumed_constant,
    is_disabled_for_dynamos_sake,
    is_dynamos_patch,
    is_torchs_own,
)
from tracer.variables import NONE, TensorVariable, VariableTracker, boolean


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
@models_marked(is_disabled_for_dynamos_sake)
def _hidden_from_dynamo(space: Space, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    """Torch puts this on its own functions that Dynamo can't trace."""
    return space.begin(wrapped_function(space, "fn"), args, kwargs)


@models(torch.compiler.is_compiling, torch.compiler.is_dynamo_compiling)
def _is_compiling(space: Space) -> VariableTracker:
    """Torch's own code is told no. It would work around Dynamo's limits, and not do what it does in eager mode."""
    return boolean(not is_torchs_own(space.frames[-1].routine.code.co_filename))


@models_marked(is_dynamos_patch)
def _past_dynamos_patch(space: Space, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    """Dynamo wraps `Module.__init__` and `__setstate__` once it has run, for its own bookkeeping."""
    return space.begin(wrapped_function(space, space.callee.value.__code__.co_freevars[0]), args, kwargs)


@models_marked(is_assumed_constant)
def _assumed_constant(space: Space, /, *args: VariableTracker, **kwargs: VariableTracker) -> VariableTracker:
    function = space.callee
    try:
        return _traced_as_a_whole(space, args, kwargs)
    except GraphBreak:
        if kwargs or any(isinstance(space.look(arg), TensorVariable) for arg in args):
            raise
    return apply_outside(space, constant_result, function, *args)


@models_marked(is_allowed_in_graph)
def _allowed_in_graph(space: Space, /, *args: VariableTracker, **kwargs: VariableTracker) -> VariableTracker:
    function: Any = space.callee
    try:
        return _traced_as_a_whole(space, args, kwargs)
    except GraphBreak:
        space.guards.identity(function.source, function.value, function.value)
    return record(space, function_operator(function.value), args, kwargs)


def _traced_as_a_whole(space: Space, args: Any, kwargs: Any) -> VariableTracker:
    """A function with one of these marks is taken on trust only if it can't be traced."""
    mark = len(space.undo.steps)
    try:
        return space.settle(inline(space, space.callee, args, kwargs))  # type: ignore[arg-type]
    except GraphBreak:
        space.undo.roll_back(mark)
        raise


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
