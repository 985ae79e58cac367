"""Tells whether the program has a handler or cleanup code that would run if an exception were raised here."""

from __future__ import annotations

from types import MethodType

from tracer.cpython.flow import enclosing_blocks
from tracer.libraries import only_switches_modes
from tracer.semantics.protocol.fields import realised_field
from tracer.semantics.space import CallSpace, ReadSpace
from tracer.variables import FunctionVariable, VariableTracker


def has_enclosing_handler(space: CallSpace) -> bool:
    """Whether an `except`, `finally` or `with` encloses this point, other than a `with` that only switches modes."""
    if space.is_catching():
        return True
    for frame in space.frames:
        for place in () if frame.routine.is_own else enclosing_blocks(frame.routine, frame.pc):
            if place is None or not _leaves_a_mode(space, space.realise(frame.stack[place])):
                return True
    return False


def _leaves_a_mode(space: ReadSpace, exit_method: VariableTracker) -> bool:
    function = realised_field(space, exit_method, "__func__") if exit_method.cls.value is MethodType else None
    if not isinstance(function, FunctionVariable):
        return False
    return only_switches_modes(realised_field(space, function, "__code__").value.co_filename)
