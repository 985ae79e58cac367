"""Traces one segment: from a call or a continuation, to a result, an exception or the next continuation."""

from __future__ import annotations

import functools
from types import CellType
from typing import Any, NamedTuple

from tracer import reasons
from tracer.cpython.frames import cell_content
from tracer.cpython.instructions import Marker, Op
from tracer.cpython.liveness import live_slots
from tracer.events import Break
from tracer.interpreter.interpreter import Interpreter, Suspended
from tracer.interpreter.spilling import resumed_frame, spill
from tracer.ir.continuation import BreakSite, Continuation, Ending, FrameValues, ResumePoint, split
from tracer.ir.guards.sources import Argument
from tracer.ir.side_effects import Display, Expression
from tracer.semantics.protocol.frames import code_of, new_frame
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.space import Raised
from tracer.variables import (
    FALSE,
    NONE,
    UNBOUND,
    ConstantVariable,
    Frame,
    LazyVariable,
    Owner,
    TupleVariable,
    VariableTracker,
    boolean,
)


class Exit(NamedTuple):
    """How a segment ends."""

    ending: Ending
    break_site: BreakSite | None
    result: Expression
    """What the segment's epilogue returns."""


def trace_segment(space: Interpreter, continuation: Continuation, values: list[Any]) -> Exit:
    """Traces a segment into the recording of `space`. Raises GraphBreak if the call can't even be entered."""
    raised = break_site = None
    if continuation.positions:
        raised = _resume(space, continuation, values)
    else:
        _enter(space, values)
    try:
        result = space.run(0, raised)
        ending = Ending.RETURN
    except Raised as error:
        ending, result = Ending.RAISE, error.exception
    except Suspended as suspended:
        ending = Ending.BREAK
        break_site, expression = _suspend(space, suspended)
    if break_site is None:
        space.lifetimes.finalise_dropped(result)
        expression = space.side_effects.reference(result)
        space.side_effects.display(list, space.finalisable)
    space.side_effects.store_frames()
    for function, *args in space.modes.pending_calls():
        variables = (arg if isinstance(arg, VariableTracker) else space.constant(arg) for arg in args)
        space.side_effects.effect(function, *variables)
    return Exit(ending, break_site, expression)


def _enter(space: Interpreter, values: list[Any]) -> None:
    names = [*values[-1].__code__.co_varnames[: len(values) - 1], values[-1].__name__]
    *parameters, callee = _arguments(space, names, values)
    function: Any = space.realise(callee)
    space.frames.append(new_frame(space, function, code_of(space, function), parameters))


def _arguments(space: Interpreter, names: list[str], values: list[Any]) -> list[Any]:
    space.arguments = [LazyVariable(Argument(index, name), values[index]) for index, name in enumerate(names)]
    return space.arguments


def _resume(space: Interpreter, continuation: Continuation, values: list[Any]) -> Raised | None:
    names = [
        *(name for position in continuation.positions for name in position.names),
        "(the state of the break)",
        _outcome_name(continuation),
    ]
    variables = _arguments(space, names, values)
    space.resumed_at = continuation.positions
    for position, saved in zip(continuation.positions, split(continuation.positions, variables), strict=True):
        frame = resumed_frame(position.routine, position.pc, saved)
        frame.caller, frame.owner = space.site(), _owner_of(frame)
        space.frames.append(frame)
    break_state, outcome = space.realise(variables[-2]), variables[-1]
    is_ahead, *finalisable = items_of(space, break_state) if isinstance(break_state, TupleVariable) else [FALSE]
    space.finalisable.update(dict.fromkeys(finalisable))
    outcome.volatile, outcome.may_be_marker = type(outcome.value) is not str, True
    if continuation.throws:
        return Raised(space.realise(outcome))  # type: ignore[arg-type]
    if space.realise(is_ahead) is FALSE:
        space.deliver(outcome)
    return None


def _outcome_name(continuation: Continuation) -> str:
    routine, pc, _ = continuation.positions[-1]
    following = routine.instructions[pc + 1 : pc + 2]
    if following and following[0].op is Op.STORE and not continuation.throws:
        return routine.slot_names[following[0].arg]
    return "(the result of the native call)"


def _owner_of(frame: Frame) -> Owner | None:
    if frame.routine.slot_names[:1] != ("self",):
        return None
    variable = frame.slots[0]
    if type(value := variable.value) is CellType:
        return Owner.of(type(cell_content(value)), None)
    return None if value is Marker.UNBOUND else Owner.of(type(value), variable.source)


def _suspend(space: Interpreter, suspended: Suspended) -> tuple[BreakSite, Expression]:
    effects, save = space.side_effects, functools.partial(_save, space, suspended.cause.reason is reasons.FRAME_ACCESS)
    callee, args, kwargs = suspended.call or (space.literal(bool), [], {})
    keywords = (part for name, value in kwargs.items() for part in (ConstantVariable(name), value))
    call = effects.reference(callee), effects.display(tuple, args), effects.display(dict, keywords)
    spill(space, save)
    is_ahead = suspended.call is None
    break_state = TupleVariable([boolean(is_ahead), *space.finalisable]) if is_ahead or space.finalisable else NONE
    values = effects.display(list, [*(value for frame in space.frames for value in save(frame).flat()), break_state])
    expression = Display(tuple, (values, *call))
    reason = suspended.cause.reason
    return BreakSite(
        tuple(ResumePoint(frame.routine, frame.pc, len(frame.stack)) for frame in space.frames),
        Break(reason.slug, str(suspended.cause), space.graph.user_stacks.of(suspended.site).stack),
        (reason.traces_callbacks or suspended.is_nested) and not suspended.cause.skips_callees,
        space.handled_exception() is not space.ambient_exception,
    ), expression


def _save(space: Interpreter, keeps_all: bool, frame: Frame) -> FrameValues[VariableTracker]:
    """The values of a frame that a continuation keeps.

    A dead local is left out if it would have to be reconstructed and holds no finalisable object.
    """
    needed = live_slots(frame.routine, frame.pc) | frame.routine.cell_slots

    def is_kept(slot: int, value: VariableTracker) -> bool:
        if slot in needed or type(value) is ConstantVariable or space.side_effects.is_materialised(value):
            return True
        return (keeps_all and not frame.routine.is_own) or space.lifetimes.holds_finalisable(value)

    slots = [value if is_kept(slot, value) else UNBOUND for slot, value in enumerate(frame.slots)]
    return FrameValues(frame.globals, frame.generator, frame.handled, slots, frame.stack)
