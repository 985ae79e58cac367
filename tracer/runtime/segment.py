"""A segment, as data and ready to run, and the place in the program that it starts from."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

from tracer._native import Checker
from tracer.events import FellBack, SegmentInfo, Stack
from tracer.ir.continuation import BreakSite, Continuation, Ending
from tracer.ir.guards.predicates import Guard
from tracer.ir.guards.program import GuardProgram
from tracer.limits import Limits
from tracer.recording.value_profile import ValueProfile
from tracer.settings import Settings

new_segment_id = itertools.count(1).__next__


@dataclass(frozen=True)
class RollbackPlan:
    """What to do when a graph raises. `tracer.recording.rollback` explains the choices."""

    modes: dict[Any, Any]
    """The settings that the graph changes, as they were before it."""
    saved: tuple[int, ...]
    """The inputs to copy before each run."""
    random_devices: tuple[Any, ...]
    """The devices whose random state is saved before each run."""
    can_rerun: bool
    writes: bool
    early_effects: Callable[..., Any] | None
    """The part of the epilogue that comes before any operator that may fail, as far as it needs no output."""
    assumes: bool = False
    """Whether the graph checks a condition of the program's, in place of a graph break."""


class RecordedGuards(NamedTuple):
    """What explains a recompilation."""

    guards: Sequence[Guard]
    origin: Callable[[int], Stack]
    """Where the guard with this index came to matter."""


class CompiledSegment(NamedTuple):
    """What a compilation gives, and the disk cache too."""

    program: GuardProgram
    graph: Callable[..., Sequence[Any]] | None
    disables_torch_function: bool
    """Whether the graph runs with `__torch_function__` off: the handlers that it would trigger have been traced."""
    first_input: int
    epilogue: Callable[..., Any]
    ending: Ending
    stop: BreakSite | None
    rollback: RollbackPlan | None
    info: SegmentInfo
    recorded_guards: Callable[[], RecordedGuards]


class Segment(NamedTuple):
    """`native/loop.c` reads the fields up to `after_throw`, by their order."""

    checker: Checker | None = None
    back_up: Callable[..., Any] | None = None
    """Takes the graph's inputs, and saves what its recovery needs."""
    graph: Callable[..., Sequence[Any]] | None = None
    first_input: int = 0
    """The checker gathers the epilogue's values, and from this index on the graph's inputs."""
    epilogue: Callable[..., Any] | None = None
    """With none, the segment only says that calls like this one run natively, and `fallback` says why."""
    raises: bool = False
    native_call: Callable[..., Any] | None = None
    after_return: EntryPoint | None = None
    after_throw: EntryPoint | None = None
    rollback: RollbackPlan | None = None
    info: SegmentInfo | None = None
    fallback: FellBack | None = None
    recorded_guards: Callable[[], RecordedGuards] | None = None


Match = tuple[Segment, tuple[Any, ...]]
"""A segment, and what its checker has gathered."""


@dataclass(eq=False, slots=True, weakref_slot=True)
class EntryPoint:
    """The start of a function or of a continuation, with the segments that have been compiled from there."""

    continuation: Continuation
    code: CodeType
    """That of the outermost frame."""
    profile: ValueProfile = field(default_factory=ValueProfile)
    candidates: list[Segment] = field(default_factory=list, repr=False)
    """In the order of trial. The list is replaced, never changed, since other threads may be walking it."""
    stored: set[str] = field(default_factory=set)
    """The entries of the disk cache that are among the candidates."""


class CompileRequest(NamedTuple):
    """A call that needs a new segment."""

    name: str
    main_code: CodeType
    settings: Settings
    point: EntryPoint
    values: list[Any]
    start: Stack
    profile: ValueProfile
    limits: Limits
    complain: Callable[..., None]
    """Takes a reason, a message, a stack and perhaps an exception, and warns unless it has done so already."""
