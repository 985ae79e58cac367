"""A segment that is ready to run, and the entry point that it starts from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

from tracer._native import Checker
from tracer.events import FellBack, SegmentInfo
from tracer.ir.continuation import Continuation
from tracer.ir.trace import RecordedGuards, RollbackPlan
from tracer.ir.value_profile import ValueProfile


class Segment(NamedTuple):
    """All that runs between two graph breaks. `native/loop.c` reads the fields up to `after_throw`, by their order."""

    checker: Checker | None = None
    back_up: Callable[..., Any] | None = None
    """Takes the graph's inputs, and saves what a rollback needs."""
    graph: Callable[..., Sequence[Any]] | None = None
    first_input: int = 0
    """The checker gathers the epilogue's values, and from this index on the graph's inputs."""
    epilogue: Callable[..., Any] | None = None
    """If this is None, the calls that pass the guards run natively, and `fallback` says why."""
    raises: bool = False
    native_call: Callable[..., Any] | None = None
    after_return: EntryPoint | None = None
    after_throw: EntryPoint | None = None
    rollback: RollbackPlan | None = None
    early_epilogue: Callable[..., Any] | None = None
    info: SegmentInfo | None = None
    fallback: FellBack | None = None
    recorded_guards: Callable[[], RecordedGuards] | None = None
    is_awaited: Callable[[], bool] | None = None


Match = tuple[Segment, tuple[Any, ...]]
"""A segment, and what its checker has gathered."""


@dataclass(eq=False, slots=True, weakref_slot=True)
class EntryPoint:
    """The start of a function or of a continuation, with the segments that have been compiled from there."""

    continuation: Continuation
    code: CodeType
    """The code of the outermost frame."""
    profile: ValueProfile = field(default_factory=ValueProfile)
    candidates: list[Segment] = field(default_factory=list, repr=False)
    """The segments, in the order they are tried. Other threads may be walking the list, so it is only replaced."""
    stored: set[str] = field(default_factory=set)
    """The entries of the disk cache that are among the candidates."""
