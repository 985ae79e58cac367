"""Python functions, their frames, and generators."""

from __future__ import annotations

from types import FunctionType, GeneratorType
from typing import Any, NamedTuple

from tracer.cpython.instructions import Routine
from tracer.variables.base import NONE, VariableTracker, fixed_class
from tracer.variables.objects import ObjectVariable


class FunctionVariable(ObjectVariable):
    """A function is guarded by its code, and by the defaults, cells and globals that are used. These are fields."""

    def __init__(self, **fields: VariableTracker | None) -> None:
        super().__init__(fixed_class(FunctionType), **fields)


class Site(NamedTuple):
    """An instruction, and the chain of calls that led to it."""

    caller: Site | None
    routine: Routine
    pc: int
    owner: str
    """The name of the class of `self`, if there is one."""


class Frame:
    """`pc` is the instruction that is running, or the call or `yield` that the frame is waiting on."""

    __slots__ = (
        "caller",
        "generator",
        "globals",
        "handled",
        "owner",
        "pc",
        "routine",
        "slots",
        "stack",
        "thrown",
        "_site",
    )

    def __init__(self, routine: Routine, globals_: VariableTracker, slots: list[VariableTracker]) -> None:
        self.routine = routine
        self.globals = globals_
        self.slots = slots
        self.stack: list[VariableTracker] = []
        self.pc = 0
        self.handled: VariableTracker = NONE
        self.generator: VariableTracker = NONE
        self.thrown: VariableTracker | None = None
        """An exception that the frame is to raise as soon as it runs."""
        self.caller: Site | None = None
        self.owner = ""
        self._site: Site | None = None

    def site(self) -> Site:
        site = self._site
        if site is None or site.pc != self.pc or site.caller is not self.caller:
            site = self._site = Site(self.caller, self.routine, self.pc, self.owner)
        return site

    def copy(self) -> Frame:
        twin = Frame(self.routine, self.globals, self.slots.copy())
        twin.stack, twin.pc, twin.handled, twin.owner = self.stack.copy(), self.pc, self.handled, self.owner
        return twin

    def values(self) -> list[VariableTracker]:
        return [self.generator, self.handled, *self.slots, *self.stack]

    def has(self, value: VariableTracker) -> bool:
        return value in self.stack or value in self.slots or value is self.generator or value is self.handled

    def pop(self, count: int) -> list[VariableTracker]:
        if not count:
            return []
        values = self.stack[-count:]
        del self.stack[-count:]
        return values


class GeneratorVariable(ObjectVariable):
    def __init__(self, frame: Frame | None, started: bool = False, **fields: VariableTracker | None) -> None:
        super().__init__(fixed_class(GeneratorType), **fields)
        self.frame = frame
        """Its frame while it is suspended. None while it runs, and once it has finished."""
        self.started = started
        self.running = False


class StartedCall(VariableTracker):
    """A frame that is about to run, as a callable. It lets a polyfill go on from that frame's result."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame

    @property
    def cls(self) -> Any:
        return fixed_class(FunctionType)
