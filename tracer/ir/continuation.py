"""A continuation is data: where each frame waits, and a flat list of the real values in those frames."""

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

    With no positions that is a call, whose values are its parameters and then the function. Otherwise they are
    those of each frame, outermost first, then the remarks, and then the result of the native call or the exception
    that it raised. The remarks are None, or a tuple: whether the break lay ahead of the top frame's instruction
    rather than in a call, and then the objects whose lifetime is watched.
    """

    positions: tuple[ResumePoint, ...] = ()
    throws: bool = False


class Ending(enum.Enum):
    RETURN = "the epilogue gives the result"
    RAISE = "the epilogue gives the exception"
    BREAK = "the epilogue gives the frames' values, and the callee, arguments and keywords of a native call"


class BreakSite(NamedTuple):
    """A graph break."""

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
    start = 0
    for position in positions:
        stack = start + 3 + len(position.routine.slot_names)
        globals_, generator, handled, *slots = values[start:stack]
        start = stack + position.depth
        yield FrameValues(globals_, generator, handled, slots, list(values[stack:start]))
