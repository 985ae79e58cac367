"""Models of directives to a compiler, such as `graph_break` and `disable`: ours, and their counterparts in torch."""

from __future__ import annotations

import contextlib
from typing import Any, NoReturn

import torch
import torch._compile

from tracer import marks, reasons
from tracer.reasons import GraphBreak
from tracer.semantics.per_trace import PerTrace
from tracer.semantics.protocol.frames import closed_over, code_of, inline_callee
from tracer.semantics.protocol.operators import is_true
from tracer.semantics.protocol.scalars import constant_of
from tracer.semantics.protocol.values import call_in_guards
from tracer.semantics.registry import models
from tracer.semantics.space import CallSpace, GraphSpace, NotModelled, ObjectSpace, Outcome, ReadSpace
from tracer.semantics.tensors.calls import function_operator, record
from tracer.torch_compat import controls
from tracer.torch_compat.dynamo import (
    FLEX_ATTENTION,
    asks_for_torch_itself,
    constant_result,
    is_torch_optim,
    only_forwards,
)
from tracer.variables import NONE, TRUE, ConstantVariable, VariableTracker, boolean

_ERROR_FLAGS = PerTrace[list[bool]](list)
"""The values that traced code has given to the flag of `error_on_graph_break`."""


@models(marks.graph_break)
def _graph_break(space: ReadSpace) -> NoReturn:
    raise GraphBreak(reasons.EXPLICIT)


@models(marks.disable(print))
def _disabled(space: CallSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> NoReturn:
    raise GraphBreak(reasons.DISABLED, function=getattr(space.callee.value, "__qualname__", "a callable"))


@models(marks.TRACED_CODE)
def _already_traced(space: CallSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    return space.start_call(closed_over(space, "target"), args, kwargs)


@models(torch._compile._disable_dynamo(print))
def hidden_from_dynamo(space: CallSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    """Traces through the wrapper that torch puts on those of its own functions that Dynamo can't trace."""
    return space.start_call(closed_over(space, "fn"), args, kwargs)


@models(torch.compiler.is_compiling, torch.compiler.is_dynamo_compiling)
def _is_compiling(space: CallSpace) -> VariableTracker:
    """Answers yes, but no to torch's own code, which would work around Dynamo's limits and so differ from eager."""
    return boolean(not asks_for_torch_itself(space.frames[-1].routine.code.co_filename))


def skip_dynamo_patch(space: CallSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    """Skips the wrapper that Dynamo, once it has run, puts on `Module.__init__` and `__setstate__` for bookkeeping."""
    return space.start_call(closed_over(space, space.callee.value.__code__.co_freevars[0]), args, kwargs)


def assumed_constant(space: ObjectSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> VariableTracker:
    """Really calls the function, once. If its arguments don't exist ahead of the graph, it is traced instead."""
    function = space.callee
    with contextlib.suppress(NotModelled, GraphBreak):
        return call_in_guards(
            space, constant_result, function, ConstantVariable(tuple(kwargs)), *args, *kwargs.values()
        )
    space.callee = function
    return _traced_as_a_whole(space, args, kwargs)


def allowed_in_graph(space: GraphSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> VariableTracker:
    function: Any = space.callee
    try:
        return _traced_as_a_whole(space, args, kwargs)
    except GraphBreak:
        space.guards.identity(function.source, function.value, function.value)
    return record(space, function_operator(function.value), args, kwargs)


def call_into_dynamo(space: ObjectSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    """Models a call of one of Dynamo's own functions that bears none of the other marks."""
    function, name = space.callee, code_of(space, space.callee).co_name
    if only_forwards(function.value):
        return inline_callee(space, args, kwargs)
    if name == "compile_wrapper":  # What `torch.compile` has wrapped joins our graph.
        return space.start_call(space.apply(getattr, function, ConstantVariable("__wrapped__")), args, kwargs)
    if name == "_get_error_on_graph_break":
        return boolean(breaks_are_errors(space))
    if name == "_set_error_on_graph_break":
        return _make_breaks_errors(space, is_true(space, args[0]))
    if name == "mark_static" and space.frames[-1].routine.code.co_filename == FLEX_ATTENTION:
        constant_of(space, space.apply(torch.Tensor.size, *args))
        return NONE
    if name == "is_compiling":
        return TRUE
    if name != "graph_break":
        reason = reasons.DISABLED if "_torchdynamo_disable" in vars(function.value) else reasons.NATIVE_CALL
        raise GraphBreak(reason, function=function.value.__qualname__)
    if is_torch_optim(space.frames[-1].routine.code.co_filename):
        return NONE  # It works around a fault of Dynamo's.
    raise GraphBreak(reasons.EXPLICIT)


def breaks_are_errors(space: ReadSpace) -> bool:
    """Whether `error_on_graph_break` is on at this point of the trace."""
    changes = _ERROR_FLAGS.of(space)
    return changes[-1] if changes else space.guards.guarded_call_once(controls.breaks_are_errors)


def _make_breaks_errors(space: ObjectSpace, are_errors: bool) -> VariableTracker:
    space.undo.append(_ERROR_FLAGS.of(space), are_errors)
    space.undo.assign(space, "may_break", not (are_errors or space.is_fullgraph))
    space.side_effects.effect(controls.make_breaks_errors, boolean(are_errors))
    return NONE


@models(torch.compiler.cudagraph_mark_step_begin)
def _mark_step(space: ObjectSpace) -> VariableTracker:
    """Our own CUDA graphs need no mark, but those of `torch.compile` in the same process may."""
    space.side_effects.effect(controls.mark_step)
    return NONE


def _traced_as_a_whole(space: ObjectSpace, args: Any, kwargs: Any) -> VariableTracker:
    """Traces the callee to its end, or undoes it and raises the break. Its mark is trusted only if tracing fails."""
    mark = len(space.undo.steps)
    try:
        return space.run_to_end(inline_callee(space, args, kwargs))
    except GraphBreak:
        space.undo.undo_to(mark)
        raise
