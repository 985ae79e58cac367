"""Frames that wait on a call and are kept as real values: finishes them natively, one at a time."""

from __future__ import annotations

import functools
from typing import Any

from tracer.cpython.decode import decode
from tracer.cpython.instructions import Routine
from tracer.cpython.reentry import reraise, resume
from tracer.events import is_own_file
from tracer.ir.continuation import Position, Saved, split
from tracer.support.generators import state_of

Parked = tuple[Any, ...]
"""A frame as one value: its code, its program counter, and then the values of a `Saved`."""


def drop_own_frames(error: BaseException) -> None:
    entry = error.__traceback__
    while entry is not None and is_own_file(entry.tb_frame.f_code.co_filename):
        entry = entry.tb_next
    error.__traceback__ = entry


def finish_frame(routine: Routine, pc: int, saved: Saved[Any], thrown: BaseException | None) -> Any:
    """Runs a frame from the instruction at `pc`, which raises `thrown` if that is given."""
    run = functools.partial(resume, routine, saved.globals, pc, saved.slots, saved.stack, saved.handled, thrown)
    if saved.generator is None:
        return run().value
    return state_of(saved.generator).finish(routine.code, saved.globals, run)  # type: ignore[union-attr]


def finish_call(routine: Routine, pc: int, saved: Saved[Any], outcome: Any, throws: bool) -> Any:
    """Runs a frame that waits on the call at `pc`, which has returned or raised `outcome`."""
    if throws:
        return finish_frame(routine, pc, saved, outcome)
    saved.stack.append(outcome)
    return finish_frame(routine, pc + 1, saved, None)


def saved_of(routine: Routine, values: list[Any]) -> Saved[Any]:
    return next(split([Position(routine, 0, len(values))], values))


def return_through(parked: Any, outcome: Any, throws: bool) -> Any:
    """The bottom frame of a continuation with parked frames. `parked` is (frame, how many, the rest), or None."""
    while parked is not None:
        frame, _, parked = parked
        try:
            outcome, throws = go_on(frame, outcome, throws), False
        except BaseException as error:
            outcome, throws = error, True
        del frame
        take_breath()
    return go_on(None, outcome, throws)


def go_on(frame: Parked | None, outcome: Any, throws: bool) -> Any:
    """Gives a parked frame the outcome of its call. With no frame, it is the outcome of this call."""
    if frame is None:
        return reraise(outcome) if throws else outcome
    code, pc, *values = frame
    if throws:
        drop_own_frames(outcome)
    return finish_call(decode(code), pc, saved_of(decode(code), values), outcome, throws)


def take_breath() -> None:
    """A graph break on every few calls, so that no segment depends on the whole depth."""
