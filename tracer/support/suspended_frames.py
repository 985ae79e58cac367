"""Finishes suspended and spilled frames natively, one at a time, from their real values."""

from __future__ import annotations

import functools
from typing import Any

from tracer.cpython.decode import decode
from tracer.cpython.instructions import Routine
from tracer.cpython.reentry import reraise, resume
from tracer.events import is_own_file
from tracer.ir.continuation import FrameValues, ResumePoint, split
from tracer.support.generators import state_of

SpilledFrame = tuple[Any, ...]
"""A frame as one value: its code, its program counter, and then the values of a `FrameValues`."""


def drop_own_frames(error: BaseException) -> None:
    entry = error.__traceback__
    while entry is not None and is_own_file(entry.tb_frame.f_code.co_filename):
        entry = entry.tb_next
    error.__traceback__ = entry


def finish_frame(routine: Routine, pc: int, saved: FrameValues[Any], thrown: BaseException | None) -> Any:
    """Runs a frame from the instruction at `pc`, which raises `thrown` if that is given."""
    run = functools.partial(resume, routine, saved.globals, pc, saved.slots, saved.stack, saved.handled, thrown)
    if saved.generator is None:
        return run().value
    return state_of(saved.generator).finish(routine.code, saved.globals, run)  # type: ignore[union-attr]


def finish_call(routine: Routine, pc: int, saved: FrameValues[Any], outcome: Any, throws: bool) -> Any:
    """Runs a frame that waits on the call at `pc`, which has returned or raised `outcome`."""
    if throws:
        return finish_frame(routine, pc, saved, outcome)
    saved.stack.append(outcome)
    return finish_frame(routine, pc + 1, saved, None)


def frame_values_of(routine: Routine, values: list[Any]) -> FrameValues[Any]:
    return next(split([ResumePoint(routine, 0, len(values))], values))


def return_through(spilled: Any, outcome: Any, throws: bool) -> Any:
    """Returns through the spilled frames, innermost first. Its own frame is the outermost of their continuation.

    `spilled` is a linked list: (frame, depth, the rest), or None. See `interpreter/spilling.py`.
    """
    while spilled is not None:
        frame, _, spilled = spilled
        try:
            outcome, throws = resume_spilled(frame, outcome, throws), False
        except BaseException as error:
            outcome, throws = error, True
        del frame
        periodic_break()
    return resume_spilled(None, outcome, throws)


def resume_spilled(frame: SpilledFrame | None, outcome: Any, throws: bool) -> Any:
    """Resumes a spilled frame with the outcome of its call. With no frame, it returns or raises the outcome itself."""
    if frame is None:
        return reraise(outcome) if throws else outcome
    code, pc, *values = frame
    if throws:
        drop_own_frames(outcome)
    return finish_call(decode(code), pc, frame_values_of(decode(code), values), outcome, throws)


def periodic_break() -> None:
    """Does nothing natively. Its model breaks the graph every few calls, so no segment depends on the whole depth."""
