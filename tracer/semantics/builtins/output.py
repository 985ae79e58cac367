"""Models of `print`, logging and warnings. The output is deferred to the epilogue, which keeps its order."""

from __future__ import annotations

import io
import logging
import sys
import warnings
from types import NoneType
from typing import Any

from tracer.ir.side_effects import Call, Constant, Effect
from tracer.semantics.builtins.text import snapshot_for_output
from tracer.semantics.protocol.classes import lookup
from tracer.semantics.protocol.operators import length
from tracer.semantics.protocol.scalars import constant_of
from tracer.semantics.registry import Realised, models, models_each
from tracer.semantics.space import CallSpace, NotModelled, ObjectSpace, Outcome, ReadSpace
from tracer.support.output import (
    call_from,
    is_users_stream,
    logs_to_users_code,
    print_to,
    prints_to_users_stream,
    warning_may_raise,
)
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
_FRAMES_OF_LOGGING = 2
"""How many frames of `logging` itself, such as an adapter's, may lead to a logger's method. `stacklevel` skips them."""
_ONE = ConstantVariable(1)


@models_each(print)
def _print(space: ObjectSpace, real_print: Any, /, *values: VariableTracker, **options: Realised) -> Outcome:
    texts = [options.get(name, NONE) for name in ("sep", "end")]
    if options.keys() - {"sep", "end", "file", "flush"} or any(text.cls.value not in (str, NoneType) for text in texts):
        raise NotModelled
    if (file := _users_stream(space, options.get("file", NONE))) is not None:
        return space.tail_call(print_to, file, TupleVariable(values), *texts, options.get("flush", NONE))
    effects = space.side_effects
    arguments = tuple(effects.reference(snapshot_for_output(space, _as_text(space, value))) for value in values)
    keywords = tuple((name, effects.reference(option)) for name, option in options.items())
    effects.add(Effect(Call(Constant(real_print), arguments, keywords)))
    space.side_effects.note_output()
    return NONE


def _users_stream(space: CallSpace, file: VariableTracker) -> VariableTracker | None:
    """The stream that `print` writes to, if its `write` is the program's code, whose effects the trace must see."""
    if file is NONE:
        is_redirected = getattr(space.variable_builder.seen.get(id(vars(sys))), "changed", False)
        if not is_redirected and not space.guards.guarded_call(prints_to_users_stream):
            return None
        file = space.realise(space.apply(getattr, space.literal(sys), ConstantVariable("stdout")))
    if file is NONE or (file.source is not None and not space.guards.guarded_call(is_users_stream, file)):
        return None
    return file


@models_each(io.TextIOWrapper.write, io.StringIO.write)
def _write(space: ObjectSpace, method: Any, file: ObjectVariable, text: Realised) -> Outcome:
    if file.source is None or text.cls.value is not str or space.is_catching():
        raise NotModelled
    space.side_effects.effect(method, file, text)
    space.side_effects.note_output()
    return length(space, text)


@models_each(io.TextIOWrapper.flush, io.StringIO.flush)
def _flush(space: ObjectSpace, method: Any, file: ObjectVariable) -> VariableTracker:
    if file.cls.value not in (io.TextIOWrapper, io.StringIO) or space.is_catching():
        raise NotModelled
    space.side_effects.effect(method, file)
    return NONE


def _as_text(space: CallSpace, value: VariableTracker) -> VariableTracker:
    """Calls a `__str__` or `__repr__` that is written in Python at once, since it may raise or change things."""
    if type(value) is LazyVariable and type(value.value) in (str, int, float):
        return value
    value = space.realise(value)
    if isinstance(value, ObjectVariable) and not isinstance(value, TensorVariable):
        if any(type(lookup(space, value.cls, name)) is FunctionVariable for name in ("__str__", "__repr__")):
            return space.apply(str, value)
    return value


def _defer_from_user_frames(
    space: ObjectSpace, function: VariableTracker, level: int, args: Any, kwargs: dict[str, VariableTracker]
) -> VariableTracker:
    """Has the epilogue make the call from stand-ins for the user's frames, so that the message names their line."""
    space.side_effects.effect(
        call_from,
        space.user_frames(level + _FRAMES_OF_LOGGING),
        function,
        TupleVariable(args),
        space.apply(dict, **kwargs),
    )
    return NONE


@models(*(getattr(logging.Logger, level) for level in _LEVELS))
def _log(
    space: ObjectSpace, logger: VariableTracker, /, *args: VariableTracker, **kwargs: VariableTracker
) -> VariableTracker:
    method = space.callee
    if kwargs.keys() - {"stacklevel", "extra"}:
        raise NotModelled  # The other keywords inspect the stack or the exception being handled.
    if space.may_break and (logger := space.realise(logger)).source is not None:
        severity = getattr(logging, method.value.__name__.upper(), None) or constant_of(space, args[0])
        if space.guards.guarded_call(logs_to_users_code, logger, ConstantVariable(severity)):
            raise NotModelled  # The code that follows may read what the program's handler changes.
    level = constant_of(space, kwargs.get("stacklevel", _ONE))
    space.side_effects.note_output()
    return _defer_from_user_frames(
        space, method, level, [logger, *(snapshot_for_output(space, arg) for arg in args)], kwargs
    )


@models(logging.Logger.isEnabledFor)
def _is_enabled(space: ReadSpace, logger: ObjectVariable, level: int) -> VariableTracker:
    if logger.source is None or (logger.namespace is not None and logger.namespace.changed):
        raise NotModelled
    return boolean(space.guards.guarded_call(logging.Logger.isEnabledFor, logger, ConstantVariable(level)))


@models(warnings.warn)
def _warn(
    space: ObjectSpace, /, message: VariableTracker, category: VariableTracker = NONE, stacklevel: int = 1
) -> VariableTracker:
    # A filter may turn the warning into an error, which must come before anything else happens.
    if (
        space.is_catching()
        or stacklevel > len(space.frames)
        or space.guards.guarded_call(warning_may_raise, space.realise(category))
    ):
        raise NotModelled
    return _defer_from_user_frames(
        space, space.literal(warnings.warn), stacklevel, [message, category, ConstantVariable(stacklevel)], {}
    )
