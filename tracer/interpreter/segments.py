"""Traces one segment: from a call or a continuation, to a result, an exception or the next continuation."""

from __future__ import annotations

from typing import Any

from tracer.continuation import Ending, Entry, Position, Saved, Stop, split
from tracer.cpython.instructions import Marker
from tracer.cpython.liveness import live_slots
from tracer.events import Break
from tracer.guards.sources import Argument
from tracer.interpreter.interpreter import Interpreter, Stopped
from tracer.semantics.frames import code_of, new_frame
from tracer.semantics.space import Raised
from tracer.variables import UNBOUND, Frame, GeneratorVariable, LazyVariable, VariableTracker


def trace_segment(space: Interpreter, entry: Entry, values: list[Any]) -> tuple[Ending, Stop | None]:
    """Fills in the recording, up to the epilogue's `return`. Raises GraphBreak if the call can't even be entered."""
    raised = _resume(space, entry, values) if entry.positions else _enter(space, values)
    stop = None
    try:
        result = space.run(0, raised)
        ending = Ending.RETURN
    except Raised as error:
        ending, result = Ending.RAISE, error.exception
    except Stopped as stopped:
        ending = Ending.BREAK
        stop, expression = _suspend(space, stopped)
    if stop is None:
        space.abandoned.close(result)
        expression = space.builder.name(result)
    for generator in space.open_generators:
        space.builder.name(generator)
    space.builder.store_generators()
    for function, *args in space.modes.pending_calls():
        variables = (arg if isinstance(arg, VariableTracker) else space.constant(arg) for arg in args)
        space.builder.effect(function, *variables)
    space.epilogue.emit(f"return {expression}")
    return ending, stop


def _enter(space: Interpreter, values: list[Any]) -> None:
    *parameters, callee = values
    function: Any = space.look(LazyVariable(Argument(len(parameters), callee.__name__), callee))
    code = code_of(space, function)
    slots = [LazyVariable(Argument(index, code.co_varnames[index]), value) for index, value in enumerate(parameters)]
    space.frames.append(new_frame(space, function, code, list(slots)))


def _resume(space: Interpreter, entry: Entry, values: list[Any]) -> Raised | None:
    names = [*(name for position in entry.positions for name in position.names), "(the result of the native call)"]
    variables: list[Any] = [LazyVariable(Argument(i, name), values[i]) for i, name in enumerate(names)]
    for variable in variables:
        variable.may_be_marker = True
    for position, saved in zip(entry.positions, split(entry.positions, variables), strict=True):
        frame = Frame(position.routine, saved.globals, saved.slots)
        frame.pc, frame.stack, frame.handled, frame.generator = position.pc, saved.stack, saved.handled, saved.generator
        frame.caller = space.site()
        if position.routine.slot_names[:1] == ("self",) and saved.slots[0].value is not Marker.UNBOUND:
            frame.owner = type(saved.slots[0].value).__name__
        space.frames.append(frame)
    outcome = variables[-1]
    outcome.volatile = type(outcome.value) is not str
    if entry.throws:
        return Raised(space.look(outcome))  # type: ignore[arg-type]
    space.deliver(outcome)
    return None


def _suspend(space: Interpreter, stopped: Stopped) -> tuple[Stop, str]:
    name = space.builder.name
    callee, args, kwargs = stopped.call
    call = name(callee), f"({''.join(f'{name(arg)}, ' for arg in args)})"
    keywords = ", ".join(f"{key!r}: {name(value)}" for key, value in kwargs.items())
    values = space.builder.sequence(value for frame in space.frames for value in _save(space, frame).flat())
    expression = f"{values}, {', '.join(call)}, {{{keywords}}}"
    reason = stopped.cause.reason
    return Stop(
        tuple(Position(frame.routine, frame.pc, len(frame.stack)) for frame in space.frames),
        Break(reason.slug, str(stopped.cause), space.graph.origins.of(stopped.site).stack),
        (reason.traces_callbacks or stopped.is_nested) and not stopped.cause.is_absolute,
        space.handled_exception() is not space.ambient_exception,
    ), expression


def _save(space: Interpreter, frame: Frame) -> Saved[VariableTracker]:
    """A variable that nothing will read again is left out, unless it exists already and so must stay alive."""
    needed = live_slots(frame.routine, frame.pc) | frame.routine.cell_slots
    slots = [
        value if slot in needed or space.epilogue.is_real(value) or isinstance(value, GeneratorVariable) else UNBOUND
        for slot, value in enumerate(frame.slots)
    ]
    return Saved(frame.globals, frame.generator, frame.handled, slots, frame.stack)
