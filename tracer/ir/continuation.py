"""Continuations and graph breaks as data: where each frame waits, and the layout of the values in those frames."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from tracer.cpython.instructions import Routine
from tracer.events import Break

T = TypeVar("T")


class ResumePoint(NamedTuple):
    """A frame that waits on the call at `pc`, with `depth` values on its stack."""

    routine: Routine
    pc: int
    depth: int

    @property
    def names(self) -> list[str]:
        """What the frame's values are called, in the order in which they are kept."""
        temporaries = [f"(a temporary of {self.routine.code.co_name})"] * self.depth
        return ["globals()", "(the generator)", "(the handled exception)", *self.routine.slot_names, *temporaries]


class Continuation(NamedTuple):
    """Where a segment starts.

    With no positions it starts at a call, and its values are the parameters and then the function. Otherwise the values
    are those of each frame, outermost first, then the break's state, and then the result of the native call or the
    exception that it raised.

    The break's state is None or a tuple. The tuple says whether the break came
    before the top frame's instruction rather than in a call, and then lists the finalisable objects.
    """

    positions: tuple[ResumePoint, ...] = ()
    throws: bool = False


class Ending(enum.Enum):
    """How a segment ends, which decides what its epilogue returns."""

    RETURN = "the epilogue gives the result"
    RAISE = "the epilogue gives the exception"
    BREAK = "the epilogue gives the frames' values, and the callee, arguments and keywords of a native call"


class BreakSite(NamedTuple):
    """A graph break: where the frames wait, why, and how the native call is to be made."""

    positions: tuple[ResumePoint, ...]
    event: Break
    traces_callbacks: bool
    is_handling: bool
    """Whether one of the frames is handling an exception, which the native call must see."""

    @property
    def reason(self) -> str:
        return self.event.reason


class FrameValues(NamedTuple, Generic[T]):
    """The values of one frame."""

    globals: T
    generator: T
    handled: T
    slots: list[T]
    stack: list[T]

    def flat(self) -> list[T]:
        return [self.globals, self.generator, self.handled, *self.slots, *self.stack]


def split(positions: Sequence[ResumePoint], values: Sequence[T]) -> Iterator[FrameValues[T]]:
    """Splits a continuation's flat list of values by frame."""
    start = 0
    for position in positions:
        stack = start + 3 + len(position.routine.slot_names)
        globals_, generator, handled, *slots = values[start:stack]
        start = stack + position.depth
        yield FrameValues(globals_, generator, handled, slots, list(values[stack:start]))
