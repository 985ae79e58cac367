"""`print`, logging and warnings. They are put off until the epilogue, which keeps their order."""

from __future__ import annotations

import logging
import warnings
from types import CodeType
from typing import Any

from tracer.cpython.decode import decode
from tracer.cpython.frames import stand_in
from tracer.events import is_own_file
from tracer.semantics.classes import lookup
from tracer.semantics.models.text import shown
from tracer.semantics.registry import Looked, models
from tracer.semantics.scalars import constant_of
from tracer.semantics.space import Mismatch, Space
from tracer.variables import (
    NONE,
    ConstantVariable,
    FunctionVariable,
    LazyVariable,
    ObjectVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
    boolean,
)

_LEVELS = ("debug", "info", "warning", "error", "critical", "log")
_ONE = ConstantVariable(1)


@models(print)
def _print(space: Space, /, *values: VariableTracker, **options: Looked) -> VariableTracker:
    file = options.get("file", NONE)
    if file is not NONE and (file.source is None or type(lookup(space, file.cls, "write")) is not ConstantVariable):
        raise Mismatch  # Its `write` is the program's code, whose effects the trace must see.
    if options.keys() - {"sep", "end", "file", "flush"}:
        raise Mismatch
    arguments = [space.builder.name(shown(space, _as_text(space, value))) for value in values]
    arguments += [f"{name}={space.builder.name(option)}" for name, option in options.items()]
    space.epilogue.emit(space.epilogue.call(print, *arguments))
    return NONE


def _as_text(space: Space, value: VariableTracker) -> VariableTracker:
    """An object that describes itself in Python does so now, since that may raise or change things."""
    if type(value) is LazyVariable and type(value.value) in (str, int, float):
        return value
    value = space.look(value)
    if isinstance(value, ObjectVariable) and not isinstance(value, TensorVariable):
        if any(type(lookup(space, value.cls, name)) is FunctionVariable for name in ("__str__", "__repr__")):
            return space.apply(str, value)
    return value


def call_from(frames: tuple[tuple[CodeType, int, dict[str, Any]], ...], function: Any, args: Any, kwargs: Any) -> None:
    """Makes a call from stand-ins for the user's frames, innermost first, which is where its message will point."""
    for code, pc, globals_ in frames:
        function, args, kwargs = stand_in(decode(code), pc, globals_), (function, args, kwargs), {}
    function(*args, **kwargs)


def _say(
    space: Space, function: VariableTracker, level: int, args: Any, kwargs: dict[str, VariableTracker]
) -> VariableTracker:
    frames = [frame for frame in reversed(space.frames) if not is_own_file(frame.routine.code.co_filename)]
    places = TupleVariable(
        TupleVariable([ConstantVariable(frame.routine.code), ConstantVariable(frame.pc), frame.globals])
        for frame in frames[: level + 1]
    )
    space.builder.effect(call_from, places, function, TupleVariable(args), space.apply(dict, **kwargs))
    return NONE


@models(*(getattr(logging.Logger, level) for level in _LEVELS))
def _log(
    space: Space, logger: VariableTracker, /, *args: VariableTracker, **kwargs: VariableTracker
) -> VariableTracker:
    method = space.callee
    if kwargs.keys() - {"stacklevel", "extra"}:
        raise Mismatch  # The others look at the stack or at the exception being handled.
    level = constant_of(space, kwargs.get("stacklevel", _ONE))
    return _say(space, method, level, [logger, *(shown(space, arg) for arg in args)], kwargs)


@models(logging.Logger.isEnabledFor)
def _is_enabled(space: Space, logger: ObjectVariable, level: int) -> VariableTracker:
    if logger.source is None or (logger.namespace is not None and logger.namespace.changed):
        raise Mismatch
    return boolean(space.guards.fact(logging.Logger.isEnabledFor, logger, ConstantVariable(level)))


@models(warnings.warn)
def _warn(
    space: Space, /, message: VariableTracker, category: VariableTracker = NONE, stacklevel: int = 1
) -> VariableTracker:
    # A filter may turn it into an error, which must come before anything else happens.
    if space.is_catching() or stacklevel > len(space.frames) or space.guards.fact(_may_raise, space.look(category)):
        raise Mismatch
    return _say(space, space.literal(warnings.warn), stacklevel, [message, category, ConstantVariable(stacklevel)], {})


def _may_raise(category: Any) -> bool:
    return any(rule[0] == "error" and (category is None or issubclass(category, rule[2])) for rule in warnings.filters)
