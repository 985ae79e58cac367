"""A compiled segment, and the place in the program that it starts from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tracer._native import Checker
from tracer.continuation import Ending, Entry, Stop
from tracer.events import FellBack, SegmentInfo, Stack
from tracer.guards.predicates import Guard


@dataclass(frozen=True)
class Recovery:
    """What to do when a graph raises. `tracer.recording.hazards` explains the choices."""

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


@dataclass(eq=False, slots=True)
class Segment:
    guards: Sequence[Guard]
    origin: Callable[[int], Stack]
    """Where the guard with this index came to matter."""
    info: SegmentInfo | None = None
    fallback: FellBack | None = None
    """If this is set, the segment only says that calls like this one run natively."""
    graph: Callable[..., Sequence[Any]] | None = None
    first_input: int = 0
    """The checker gathers the epilogue's values, and from this index on the graph's inputs."""
    epilogue: Any = None
    ending: Ending = Ending.RETURN
    stop: Stop | None = None
    recovery: Any = None
    needs_backup: bool = False
    native_call: Any = None
    after_return: Any = None
    after_throw: Any = None


@dataclass(eq=False, slots=True)
class Point:
    """The start of a function or of a continuation, with the segments that have been compiled from there."""

    entry: Entry
    candidates: list[tuple[Checker, Segment]] = field(default_factory=list)
    """Newest first. The list is replaced, never changed, since other threads may be walking it."""
