"""Finishes a frame natively, from any instruction."""

from __future__ import annotations

import weakref
from collections.abc import Generator
from dataclasses import dataclass
from types import CellType, FunctionType
from typing import Any

from tracer.cpython import syntax
from tracer.cpython.flow import is_delegating
from tracer.cpython.frames import add_traceback
from tracer.cpython.instructions import Marker, Op, Routine
from tracer.cpython.machine import StateMachine, build_state_machine
from tracer.cpython.scope import ExceptionState


@dataclass(slots=True)
class Returned:
    """A frame that has returned."""

    value: Any


@dataclass(slots=True)
class Yielded:
    """A generator that is suspended at the YIELD `pc`. To go on, push the value sent and resume at `pc + 1`."""

    value: Any
    pc: int
    slots: list[Any]
    stack: list[Any]
    handled: BaseException | None


def _finished_generator() -> Generator[None, None, None]:
    generator = (None for _ in range(0))
    generator.close()
    return generator


reraise = _finished_generator().throw
"""Raises an exception without giving it a new `__context__`."""

_machines: weakref.WeakKeyDictionary[Routine, list[StateMachine]] = weakref.WeakKeyDictionary()


def resume(
    routine: Routine,
    globals: dict[str, Any],
    pc: int,
    slots: list[Any],
    stack: list[Any],
    handled: BaseException | None,
    thrown: BaseException | None = None,
) -> Returned | Yielded:
    """Runs from instruction `pc` until the frame returns, yields or raises, and empties `slots` and `stack`.

    `handled` is the exception that the frame is handling. If `thrown` is given, the instruction raises it instead
    of running, which adds this frame to its traceback. A StopIteration that leaves a generator is not converted.
    """
    if thrown is None:
        block = _make_cells(routine, pc, slots)
        machine = _machine(routine, block)
    else:
        machine = _machine(routine, None)
        block = machine.landing_pads[routine.instructions[pc].handler]
        _note_throw(thrown, routine, pc, globals, handled)
    closure = tuple(slots[slot] if type(slots[slot]) is CellType else CellType() for slot in sorted(routine.cell_slots))
    pool = syntax.new_pool(machine.constants) if routine.reads_own_frame else None
    code = machine.code if pool is None else syntax.with_pool(machine.code, pool)
    function = FunctionType(code, globals, None, None, closure)
    handling = ExceptionState(handled)
    state = [block, thrown, handling, *slots, *stack, *[None] * (machine.stack_size - len(stack))]
    slots.clear()
    stack.clear()
    handled = thrown = None
    try:
        how, outcome = function(state)
    except BaseException as error:  # An interrupt between two blocks, or no room for one more frame.
        how, outcome = Op.RERAISE, error
    handled = handling.switch_to(None)
    if pool is not None:
        vars(pool).clear()  # The collector doesn't look into code objects.
    if how is Op.RERAISE:
        try:
            reraise(outcome)
        finally:
            del outcome  # The traceback holds this frame.
    if how is Op.RETURN:
        return Returned(outcome)
    (pc, stack), slots = outcome
    return Yielded(stack.pop(), pc, slots, stack, handled)


def _make_cells(routine: Routine, pc: int, slots: list[Any]) -> int:
    """Runs the MAKE_CELLs at `pc`, so that the cells of a new frame can go into the machine's closure."""
    while (instruction := routine.instructions[pc]).op is Op.MAKE_CELL:
        content = slots[instruction.arg]
        slots[instruction.arg] = CellType() if content is Marker.UNBOUND else CellType(content)
        pc += 1
    return pc


def _machine(routine: Routine, entry: int | None) -> StateMachine:
    """A state machine for `entry`. One in the middle of a block gets its own, so the others keep their long blocks."""
    machines = _machines.setdefault(routine, [])
    for machine in machines:
        if entry is None or entry in machine.entries:
            return machine
    machines.append(build_state_machine(routine, entry or 0))
    return machines[-1]


def _note_throw(
    thrown: BaseException, routine: Routine, pc: int, globals: dict[str, Any], handled: BaseException | None
) -> None:
    op = routine.instructions[pc].op
    if op is Op.RERAISE or is_delegating(routine, pc):
        return
    add_traceback(thrown, routine, pc, globals)
    if op is Op.YIELD and handled is not None and handled is not thrown:
        thrown.__context__ = handled
