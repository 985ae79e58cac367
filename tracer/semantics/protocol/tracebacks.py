"""Tracebacks: one entry for each frame that an exception has passed, which is reconstructed only if it escapes."""

from __future__ import annotations

import traceback
from types import TracebackType
from typing import Any

from tracer.cpython.decode import decode
from tracer.cpython.frames import line_of
from tracer.semantics.protocol.descriptors import stored_fields
from tracer.semantics.protocol.fields import field, realised_field, store_field
from tracer.semantics.registry import Realised, models, reads
from tracer.semantics.space import NotModelled, ReadSpace, WriteSpace
from tracer.support.objects import keep_alive
from tracer.variables import (
    NONE,
    UNBOUND,
    ConstantVariable,
    ExceptionVariable,
    Frame,
    ObjectVariable,
    TracebackVariable,
    TupleVariable,
    VariableTracker,
    fixed_class,
)

stored_fields(TracebackType, "tb_next")


def traceback_of(space: ReadSpace, error: VariableTracker) -> VariableTracker:
    return field(space, error, "__traceback__") or NONE


def extend_traceback(space: WriteSpace, error: ExceptionVariable, frame: Frame, pc: int) -> None:
    place = {"code": ConstantVariable(frame.routine.code), "pc": ConstantVariable(pc), "globals": frame.globals}
    entry = TracebackVariable(fixed_class(TracebackType), tb_next=traceback_of(space, error), kept=NONE, **place)
    store_field(space, error, "__traceback__", entry)
    if frame.routine.code.co_name == "__getattr__" and issubclass(error.cls.value, AttributeError):
        _note_missing_attribute(space, error, frame)


def _note_missing_attribute(space: WriteSpace, error: ExceptionVariable, frame: Frame) -> None:
    """CPython's `getattr` adds the object and the name to an error of `__getattr__`, for its "Did you mean"."""
    has_arguments = frame.routine.code.co_argcount == 2 and not frame.routine.cell_slots & {0, 1}
    is_blank = error.source is None and not error.fields.keys() & {"name", "obj"}
    if has_arguments and is_blank and UNBOUND not in frame.slots[:2]:
        store_field(space, error, "obj", frame.slots[0])
        store_field(space, error, "name", frame.slots[1])


def keep_with_traceback(space: WriteSpace, error: ExceptionVariable, values: list[VariableTracker]) -> None:
    """Makes the traceback keep these values alive.

    A real traceback holds all the locals of each frame. A traced one holds only those whose lifetime shows.
    """
    entry = space.realise(traceback_of(space, error))
    if isinstance(entry, ObjectVariable):
        kept = TupleVariable([entry.fields.get("kept") or NONE, *values])
        space.undo.store(entry.fields, "kept", kept)
        space.record_mutation(entry, keep_alive, kept)


@reads(vars(TracebackType)["tb_lineno"])
def _line(space: ReadSpace, entry: ObjectVariable) -> VariableTracker:
    if entry.source is not None:
        raise NotModelled
    code = realised_field(space, entry, "code").value
    space.guards.require_place(code)
    return ConstantVariable(line_of(decode(code), realised_field(space, entry, "pc").value))


@models(traceback.clear_frames)
def _clear_frames(space: ReadSpace, /, tb: Realised) -> VariableTracker:
    """A traced traceback has no locals to clear, unless it keeps some alive. `assertRaises` calls this."""
    entry: Any = tb
    while entry is not NONE:
        if not isinstance(entry, TracebackVariable) or entry.source is not None or entry.fields["kept"] is not NONE:
            raise NotModelled
        entry = realised_field(space, entry, "tb_next")
    return NONE
