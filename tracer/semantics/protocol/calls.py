"""What it means to call something: a Python function is inlined, one with a model is modelled, and the rest break."""

from __future__ import annotations

import re
import types
from collections.abc import Callable, Sequence
from typing import Any

from tracer import reasons
from tracer.libraries import runs_as_a_whole
from tracer.reasons import GraphBreak
from tracer.semantics.per_trace import PerTrace
from tracer.semantics.protocol.classes import lookup, name_of
from tracer.semantics.protocol.descriptors import bind
from tracer.semantics.protocol.fields import field
from tracer.semantics.protocol.frames import Keywords, code_of, inline
from tracer.semantics.space import Model, NotModelled, Outcome, Space
from tracer.variables import (
    ClassVariable,
    ConstantVariable,
    FunctionVariable,
    LazyVariable,
    StartedCall,
    VariableTracker,
)

_FUNCTION_MODELS = PerTrace[dict[tuple[FunctionVariable, int], Model | None]](dict)
"""By the function and the address of its code."""


def start_call(space: Space, callee: VariableTracker, args: Sequence[VariableTracker], kwargs: Keywords) -> Outcome:
    if type(callee) is LazyVariable:
        callee = space.realise(callee)
    if type(callee) is FunctionVariable:
        return _call_function(space, callee, args, kwargs)
    if type(callee) is ConstantVariable or (type(callee) is ClassVariable and callee.fixed):
        if (model := space.models.model_of(callee.value)) is not None:
            return run_model(space, model, callee.value, args, kwargs)
        if type(callee) is ConstantVariable and callable(callee.value):
            raise GraphBreak(reasons.NATIVE_CALL, function=title_of(callee.value))
    if type(callee) is StartedCall:
        frame = callee.frame
        space.undo.assign(callee, "frame", None)
        return frame
    kind = callee.cls.value
    if kind is types.MethodType or (kind in _BOUND and "__func__" in getattr(callee, "fields", ())):
        function, owner = field(space, callee, "__func__"), field(space, callee, "__self__")
        return start_call(space, function, (owner, *args), kwargs)  # type: ignore[arg-type]
    method = lookup(space, callee.cls, "__call__")
    if method is None:
        raise space.error(TypeError, f"{name_of(space, callee.cls)!r} object is not callable")
    if type(method) is ConstantVariable and space.models.model_of(method.value) is None and _is_named(callee):
        raise GraphBreak(reasons.NATIVE_CALL, function=title_of(callee.value))
    if type(method) in (FunctionVariable, ConstantVariable):
        return start_call(space, method, (callee, *args), kwargs)
    return start_call(space, space.run_to_end(bind(space, method, callee, callee.cls)), args, kwargs)


_BOUND = (types.BuiltinMethodType, types.MethodWrapperType)


def _is_named(callee: VariableTracker) -> bool:
    """Whether it is a native function of a class of its own, as Cython's are. Its name says more than `__call__`."""
    return callee.source is not None and callee.cls.fixed and hasattr(callee.value, "__qualname__")


def run_model(space: Space, model: Model, target: Any, args: Sequence[VariableTracker], kwargs: Keywords) -> Outcome:
    try:
        return model(space, args, kwargs)
    except NotModelled:
        kinds = [_kind_name(arg) for arg in args] + [f"{name}={_kind_name(arg)}" for name, arg in kwargs.items()]
        arguments = f"({', '.join(kinds)})"
        raise GraphBreak(reasons.UNSUPPORTED_ARGUMENTS, function=title_of(target), arguments=arguments) from None


def _kind_name(variable: VariableTracker) -> str:
    return (type(variable.value) if type(variable) is LazyVariable else variable.cls.value).__name__


def title_of(function: Callable[..., Any] | types.CodeType) -> str:
    if isinstance(function, types.CodeType):
        return function.co_qualname
    name = getattr(function, "__qualname__", None) or str(function)
    module = getattr(function, "__module__", None)
    name = re.sub(r"(pybind11_\w+|PyCapsule)\.", "", name)
    name = name.replace("_VariableFunctionsClass.", "").replace("TensorBase.", "Tensor.")
    module = {"posix": "os", "nt": "os", "_operator": "operator"}.get(module, module)  # type: ignore[arg-type]
    return name if module in (None, "builtins") or name.startswith(("aten", f"{module}.")) else f"{module}.{name}"


def _call_function(
    space: Space, function: FunctionVariable, args: Sequence[VariableTracker], kwargs: Keywords
) -> Outcome:
    code = code_of(space, function)
    known, key = _FUNCTION_MODELS.of(space), (function, id(code))
    if key not in known:
        known[key] = space.models.model_of_function(code, function.value)
    if (model := known[key]) is not None:
        space.callee = function
        return run_model(space, model, code, args, kwargs)
    outcome = inline(space, function, args, kwargs)
    return space.run_to_end(outcome) if runs_as_a_whole(code.co_filename) else outcome
