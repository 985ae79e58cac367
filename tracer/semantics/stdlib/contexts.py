"""Models of state that depends on the thread or the context: `threading.local` and `contextvars`.

Locks have no model. What one protects must really happen while it is held, so each `acquire` is a graph break.
"""

from __future__ import annotations

import threading
from contextvars import ContextVar, Token
from typing import Any

from tracer.ir.guards.sources import MISSING, Computed, Literal
from tracer.recording.guard_log import source_of
from tracer.semantics.per_trace import PerTrace, once_per_trace
from tracer.semantics.protocol.scalars import defer
from tracer.semantics.registry import Realised, models, models_each
from tracer.semantics.space import CallSpace, NotModelled, Outcome, ReadSpace, WriteSpace
from tracer.support.stdlib import default_of
from tracer.variables import NONE, ConstantVariable, LazyVariable, ObjectVariable, VariableTracker

_EARLIER = PerTrace[dict[tuple[VariableTracker, VariableTracker], tuple[VariableTracker | None, ...]]](dict)
"""For each context variable and token, a 1-tuple of the value that `reset` restores, or () once the token is used."""


@once_per_trace
def _find_namespace(space: ReadSpace, local: ObjectVariable) -> None:
    read = threading.local.__getattribute__
    source = Computed(read, (source_of(local), Literal("__dict__")))
    local.namespace = space.variable_builder.build(source, read(local.value, "__dict__"))


@models_each(threading.local.__getattribute__, threading.local.__setattr__, threading.local.__delattr__)
def _use_local(space: CallSpace, method: Any, local: ObjectVariable, name: str, *value: VariableTracker) -> Outcome:
    """Treats a `threading.local` as an ordinary object whose `__dict__` is that of the current thread."""
    _find_namespace(space, local)
    if name == "__dict__":
        if method is not threading.local.__getattribute__:
            raise NotModelled
        return local.namespace
    return space.tail_call(getattr(object, method.__name__), local, ConstantVariable(name), *value)


@models(ContextVar.get)
def _get(space: ReadSpace, variable: ObjectVariable, default: VariableTracker | None = None) -> VariableTracker:
    if (assigned := variable.fields.get("value")) is not None:
        return assigned
    source: Any = variable.source
    current, value = Computed(ContextVar.get, (source, Literal(MISSING))), variable.value.get(MISSING)
    if space.guards.presence(current, value):
        return LazyVariable(current, value)
    if default is not None:
        return default
    fallback, value = Computed(default_of, (source,)), default_of(variable.value)
    if not space.guards.presence(fallback, value):
        raise space.error(LookupError, variable)
    return LazyVariable(fallback, value)


@models(ContextVar.set)
def _set(space: WriteSpace, variable: ObjectVariable, value: VariableTracker) -> VariableTracker:
    token = defer(space, Token, ContextVar.set, variable, value)
    space.guards.note_change(variable)
    space.undo.store(_EARLIER.of(space), (variable, token), (variable.fields.get("value"),))
    space.undo.store(variable.fields, "value", value)
    return token


@models(ContextVar.reset)
def _reset(space: WriteSpace, variable: ObjectVariable, token: Realised) -> VariableTracker:
    if not (earlier := _EARLIER.of(space).get((variable, token))):
        raise NotModelled  # The token is from outside, another variable's, or used up.
    space.undo.store(_EARLIER.of(space), (variable, token), ())
    space.undo.store(variable.fields, "value", earlier[0])
    space.record_mutation(variable, ContextVar.reset, token)
    return NONE
