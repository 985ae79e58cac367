"""Models of the builtin exceptions: making, matching and chaining them, and their fields and messages."""

from __future__ import annotations

import builtins
import sys
import types
from typing import Any

from tracer.cpython import intrinsics
from tracer.semantics.builtins.instances import allocated
from tracer.semantics.protocol.attributes import find_or_none
from tracer.semantics.protocol.classes import is_subclass, lookup, name_of
from tracer.semantics.protocol.descriptors import stored_fields
from tracer.semantics.protocol.fields import field, realised_field, store_field
from tracer.semantics.protocol.frames import inline_callee
from tracer.semantics.protocol.operators import is_identical
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.protocol.tracebacks import traceback_of
from tracer.semantics.registry import Realised, models, models_each, writes
from tracer.semantics.space import CallSpace, NotModelled, ObjectSpace, Outcome, WriteSpace
from tracer.variables import (
    FALSE,
    NONE,
    TRUE,
    ClassVariable,
    ConstantVariable,
    ExceptionVariable,
    ListVariable,
    TupleVariable,
    VariableTracker,
    boolean,
    fixed_class,
)

# These classes parse their arguments in ways of their own. `exception_groups.py` has the last.
_WITH_OWN_ARGUMENTS = (OSError, UnicodeError, SyntaxError, SystemExit, BaseExceptionGroup)
_ALL = [kind for kind in vars(builtins).values() if isinstance(kind, type) and issubclass(kind, BaseException)]
_SIMPLE = [kind for kind in _ALL if not issubclass(kind, _WITH_OWN_ARGUMENTS)]
_WITH_A_MESSAGE = [kind for kind in _ALL if issubclass(kind, (OSError, SyntaxError, SystemExit))]
_FIELDS = vars(BaseException)

stored_fields(BaseException, "args")
stored_fields(BaseException, "__context__", "__cause__", "__traceback__", default=NONE)
stored_fields(BaseException, "__suppress_context__", default=FALSE)
stored_fields(StopIteration, "value", default=NONE)
stored_fields(AttributeError, "name", "obj", default=NONE)
stored_fields(NameError, "name", default=NONE)
stored_fields(OSError, "errno", "strerror", "filename", "filename2", default=NONE)
stored_fields(SyntaxError, "msg", default=NONE)
stored_fields(SystemExit, "code", default=NONE)
stored_fields(ImportError, "name", "path", "msg", default=NONE)


@models_each(*{kind.__new__ for kind in _SIMPLE})
def _new(
    space: WriteSpace, new: Any, cls: ClassVariable, /, *args: VariableTracker, **kwargs: VariableTracker
) -> Outcome:
    return allocated(space, ExceptionVariable(cls, args=TupleVariable(args)), new)


@models_each(*{kind.__init__ for kind in _SIMPLE})
def _init(
    space: WriteSpace, init: Any, error: ExceptionVariable, /, *args: VariableTracker, **kwargs: VariableTracker
) -> Outcome:
    kind = init.__objclass__
    if kwargs.keys() - {name for name in ("name", "obj", "path") if hasattr(kind, name)}:
        raise NotModelled
    if kind is StopIteration and args:
        kwargs["value"] = args[0]
    if issubclass(kind, ImportError) and len(args) == 1:
        kwargs["msg"] = args[0]
    if issubclass(kind, ImportError):  # A second call forgets the first one's.
        kwargs = {name: NONE for name in ("msg", "name", "path") if name in error.fields} | kwargs
    for name, value in {"args": TupleVariable(args), **kwargs}.items():
        store_field(space, error, name, value)
    return NONE


@models_each(*{kind.__new__ for kind in _WITH_A_MESSAGE} - {kind.__new__ for kind in _SIMPLE})
def _new_with_message(space: WriteSpace, new: Any, cls: ClassVariable, *args: VariableTracker) -> Outcome:
    """With one argument at most, these are simple too. OSError's `__new__` differs if `__init__` is overridden."""
    if len(args) > 1 or type(lookup(space, cls, "__init__")) is not ConstantVariable:
        raise NotModelled
    return allocated(space, ExceptionVariable(cls, args=TupleVariable(args)), new)


@models_each(*{kind.__init__ for kind in _WITH_A_MESSAGE})
def _init_with_message(space: WriteSpace, init: Any, error: ExceptionVariable, *args: VariableTracker) -> Outcome:
    if len(args) > 1 or error.source is not None:
        raise NotModelled
    if not issubclass(init.__objclass__, OSError):
        store_field(space, error, "args", TupleVariable(args))
        for value in args:
            store_field(space, error, "code" if init.__objclass__ is SystemExit else "msg", value)
    return NONE


@models(OSError.__str__)
def _message_of_os_error(space: CallSpace, error: ExceptionVariable) -> Outcome:
    if error.source is not None or error.fields.keys() & {"errno", "strerror", "filename"}:
        raise NotModelled
    return _message(space, error)


@writes(_FIELDS["__context__"])
def _set_context(space: WriteSpace, error: ExceptionVariable, context: Realised) -> VariableTracker:
    if context is not NONE and not isinstance(context, ExceptionVariable):
        raise NotModelled
    store_field(space, error, "__context__", context)
    return NONE


@writes(_FIELDS["__cause__"])
def _set_cause(space: WriteSpace, error: ExceptionVariable, cause: Realised) -> VariableTracker:
    if cause is not NONE and not isinstance(cause, ExceptionVariable):
        raise NotModelled
    store_field(space, error, "__cause__", cause)
    store_field(space, error, "__suppress_context__", TRUE)
    return NONE


@writes(_FIELDS["args"])
def _set_args(space: ObjectSpace, error: ExceptionVariable, args: VariableTracker) -> VariableTracker:
    store_field(space, error, "args", space.apply(tuple, args))
    return NONE


@writes(_FIELDS["__traceback__"])
def _set_traceback(space: WriteSpace, error: ExceptionVariable, traceback: Realised) -> VariableTracker:
    if traceback is not NONE and traceback.cls.value is not types.TracebackType:
        raise NotModelled
    store_field(space, error, "__traceback__", traceback)
    return NONE


@models(BaseException.with_traceback)
def _with_traceback(space: WriteSpace, error: ExceptionVariable, traceback: Realised) -> VariableTracker:
    _set_traceback(space, error, traceback)
    return error


@models(BaseException.add_note)
def _add_note(space: ObjectSpace, error: ExceptionVariable, note: Realised) -> VariableTracker:
    notes = find_or_none(space, error, "__notes__")
    if note.cls.value is not str:
        raise NotModelled
    if notes is None:
        return space.apply(setattr, error, ConstantVariable("__notes__"), ListVariable([note]))
    return space.apply(list.append, space.run_to_end(notes), note)


@models(BaseException.__repr__)
def _represent(space: CallSpace, error: ExceptionVariable) -> Outcome:
    name = ConstantVariable(name_of(space, error.cls).rpartition(".")[2])
    return space.tail_call(_as_call, name, realised_field(space, error, "args"))


def _as_call(name: str, args: tuple[Any, ...]) -> str:
    return f"{name}({args[0]!r})" if len(args) == 1 else name + repr(args)


@models(KeyError.__str__)
def _missing_key(space: CallSpace, error: ExceptionVariable) -> Outcome:
    items = items_of(space, realised_field(space, error, "args"))
    return space.tail_call(repr, items[0]) if len(items) == 1 else _message(space, error)


@models(BaseException.__str__, AttributeError.__str__, NameError.__str__)
def _message(space: CallSpace, error: ExceptionVariable) -> Outcome:
    args = realised_field(space, error, "args")
    items = items_of(space, args)
    return space.tail_call(str, items[0] if len(items) == 1 else args) if items else ConstantVariable("")


@models(sys.exception, intrinsics.handled_exception)
def _handled(space: CallSpace) -> VariableTracker:
    return space.handled_exception()


@models(sys.exc_info)
def _exc_info(space: CallSpace) -> VariableTracker:
    error = space.realise(space.handled_exception())
    return TupleVariable([NONE] * 3 if error is NONE else [error.cls, error, traceback_of(space, error)])


@models(intrinsics.exception_matches)
def _matches(space: ObjectSpace, error: Realised, classes: Realised) -> Outcome:
    candidates = (
        [space.realise(each) for each in items_of(space, classes)] if isinstance(classes, TupleVariable) else [classes]
    )
    root = fixed_class(BaseException)
    if not all(isinstance(each, ClassVariable) and is_subclass(space, each, root) for each in candidates):
        return inline_callee(space, (error, classes))
    return boolean(any(is_subclass(space, error.cls, each) for each in candidates))  # type: ignore[arg-type]


def set_context(space: WriteSpace, error: ExceptionVariable, handled: VariableTracker) -> None:
    """Sets `__context__` as `raise` does while `handled` is being handled, and lets no cycle of contexts form."""
    if error.source is None and "__context__" not in error.fields and handled is space.ambient_exception:
        store_field(space, error, "__context__", handled)  # This is right for any value, so it needs no guard.
        return
    link = space.realise(handled)
    if link is NONE or is_identical(space, link, error):
        return
    visited = set()
    while isinstance(link, ExceptionVariable) and link not in visited:
        visited.add(link)
        # Nothing from outside can lead to a new exception, unless traced code has made it so.
        context = link.fields.get("__context__") if error.source is None else field(space, link, "__context__")
        if context is not None and is_identical(space, context, error):
            store_field(space, link, "__context__", NONE)
            break
        link = space.realise(context or NONE) if error.source is not None else context or NONE
    store_field(space, error, "__context__", handled)
