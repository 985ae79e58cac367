"""The interpreter's frames, which hold variables."""

from __future__ import annotations

from collections.abc import Iterator
from types import FunctionType
from typing import Any, NamedTuple

import torch

from tracer.cpython.instructions import Routine
from tracer.ir.guards.sources import Source
from tracer.variables.base import NONE, VariableTracker, fixed_class


class Owner(NamedTuple):
    """What reports say of a method's `self`."""

    class_name: str
    is_module: bool
    source: Source | None

    @classmethod
    def of(cls, kind: type, source: Source | None) -> Owner:
        return cls(kind.__name__, issubclass(kind, torch.nn.Module), source)


class Site(NamedTuple):
    """An instruction, and the chain of calls that led to it."""

    caller: Site | None
    routine: Routine
    pc: int
    owner: Owner | None


class Frame:
    """One call of a Python function. `pc` is the instruction that runs, or the call that it waits on."""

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
        self.owner: Owner | None = None
        self._site: Site | None = None

    def site(self) -> Site:
        site = self._site
        if site is None or site.pc != self.pc or site.caller is not self.caller:
            site = self._site = Site(self.caller, self.routine, self.pc, self.owner)
        return site

    def copy(self) -> Frame:
        copy = Frame(self.routine, self.globals, self.slots.copy())
        copy.stack, copy.pc, copy.handled, copy.owner = self.stack.copy(), self.pc, self.handled, self.owner
        return copy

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


class StartedCall(VariableTracker):
    """A frame that is about to run, wrapped as a callable so that a polyfill can run it and use its result."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame

    @property
    def cls(self) -> Any:
        return fixed_class(FunctionType)

    def children(self) -> Iterator[VariableTracker]:
        return iter(self.frame.values() if self.frame else ())
