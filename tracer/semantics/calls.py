"""Decides how a call is traced: a callable's model runs, a Python function is inlined, and anything else breaks."""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import Any

from tracer import reasons
from tracer.libraries import is_skipped_file
from tracer.reasons import GraphBreak, title_of
from tracer.semantics import catalogue
from tracer.semantics.per_trace import PerTrace
from tracer.semantics.protocol.classes import lookup, name_of
from tracer.semantics.protocol.descriptors import bind
from tracer.semantics.protocol.fields import field
from tracer.semantics.protocol.frames import Keywords, code_of, inline
from tracer.semantics.space import (
    GraphSpace,
    Model,
    NotModelled,
    Outcome,
)
from tracer.variables import (
    ClassVariable,
    ConstantVariable,
    FunctionVariable,
    LazyVariable,
    StartedCall,
    VariableTracker,
)

_FUNCTION_MODELS = PerTrace[dict[tuple[FunctionVariable, int], Model | None]](dict)
"""The model of each Python function that was called, or None. The key is the function and the `id` of its code."""


def start_call(
    space: GraphSpace, callee: VariableTracker, args: Sequence[VariableTracker], kwargs: Keywords
) -> Outcome:
    """Traces a call of any callable. Gives its result, or the frame that the interpreter must run to get that."""
    if type(callee) is LazyVariable:
        callee = space.realise(callee)
    if type(callee) is FunctionVariable:
        return _call_function(space, callee, args, kwargs)
    if type(callee) is ConstantVariable or (type(callee) is ClassVariable and callee.fixed):
        if (model := catalogue.model_of(callee.value)) is not None:
            return run_model(space, model, callee.value, args, kwargs)
        if type(callee) is ConstantVariable and callable(callee.value):
            raise GraphBreak(reasons.NATIVE_CALL, function=title_of(callee.value))
    if type(callee) is StartedCall:
        frame = callee.frame
        space.undo.assign(callee, "frame", None)
        return frame
    kind = callee.cls.value
    if kind is types.MethodType or (kind in _NATIVE_METHOD_TYPES and "__func__" in getattr(callee, "fields", ())):
        function, owner = field(space, callee, "__func__"), field(space, callee, "__self__")
        return start_call(space, function, (owner, *args), kwargs)  # type: ignore[arg-type]
    method = lookup(space, callee.cls, "__call__")
    if method is None:
        raise space.error(TypeError, f"{name_of(space, callee.cls)!r} object is not callable")
    if (
        type(method) is ConstantVariable
        and catalogue.model_of(method.value) is None
        and _is_named_native_function(callee)
    ):
        if callee.value.__hash__ is not None and (model := catalogue.model_of(callee.value)) is not None:
            space.guards.identity(callee.source, callee.value, callee.value)  # type: ignore[arg-type]
            return run_model(space, model, callee.value, args, kwargs)
        raise GraphBreak(reasons.NATIVE_CALL, function=title_of(callee.value))
    if type(method) in (FunctionVariable, ConstantVariable):
        return start_call(space, method, (callee, *args), kwargs)
    return start_call(space, space.run_to_end(bind(space, method, callee, callee.cls)), args, kwargs)


_NATIVE_METHOD_TYPES = (types.BuiltinMethodType, types.MethodWrapperType)


def _is_named_native_function(callee: VariableTracker) -> bool:
    """Whether the callee is a native function with a class of its own, as Cython's are.

    A graph break then gives the function's name, which says more than `__call__`.
    """
    return callee.source is not None and callee.cls.fixed and hasattr(callee.value, "__qualname__")


def run_model(
    space: GraphSpace, model: Model, target: Any, args: Sequence[VariableTracker], kwargs: Keywords
) -> Outcome:
    """Calls the model of `target`, and turns NotModelled into a graph break that names the arguments' types."""
    try:
        return model(space, args, kwargs)
    except NotModelled:
        kinds = [_kind_name(arg) for arg in args] + [f"{name}={_kind_name(arg)}" for name, arg in kwargs.items()]
        arguments = f"({', '.join(kinds)})"
        raise GraphBreak(reasons.UNSUPPORTED_ARGUMENTS, function=title_of(target), arguments=arguments) from None


def _kind_name(variable: VariableTracker) -> str:
    return (type(variable.value) if type(variable) is LazyVariable else variable.cls.value).__name__


def _call_function(
    space: GraphSpace, function: FunctionVariable, args: Sequence[VariableTracker], kwargs: Keywords
) -> Outcome:
    code = code_of(space, function)
    known, key = _FUNCTION_MODELS.of(space), (function, id(code))
    if key not in known:
        known[key] = catalogue.model_of_function(code, function.value)
    if (model := known[key]) is not None:
        space.callee = function
        return run_model(space, model, code, args, kwargs)
    outcome = inline(space, function, args, kwargs)
    return space.run_to_end(outcome) if is_skipped_file(code.co_filename) else outcome
