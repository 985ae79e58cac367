"""Explains a recompilation: where in the user's code the segment starts, and which guard failed."""

from __future__ import annotations

from types import CodeType
from typing import Any

from tracer.cpython.instructions import Marker
from tracer.events import Recompiled, SourceSpan, Stack, is_own_file
from tracer.ir.guards.explain import all_changes, first_failure
from tracer.ir.guards.program import in_order
from tracer.ir.guards.sources import Argument, Attribute, Source
from tracer.runtime.segment import EntryPoint
from tracer.support.generators import state_of
from tracer.support.suspended_frames import return_through


def stack_of(point: EntryPoint, main_code: CodeType) -> Stack:
    """The user's frames at an entry point. `main_code` stands in where all the frames are the tracer's own."""
    positions = point.continuation.positions
    spans = [SourceSpan.of(routine.code, routine.position_to_show(pc)) for routine, pc, _ in positions]
    code = main_code if positions or is_own_file(point.code.co_filename) else point.code
    users = tuple(span for span in spans if not is_own_file(span.file))
    return users or (SourceSpan(code.co_filename, code.co_qualname, code.co_firstlineno),)


def recompilation(function: str, point: EntryPoint, values: list[Any], start: Stack) -> Recompiled | None:
    """Describes how the call differs from the segment that came nearest to fitting.

    Gives None for a first compilation, the other side of a branch, a generator's next step, and the end of a loop or
    of a recursion.
    """
    recorded = [(each.recorded_guards(), each.info) for each in point.candidates if each.recorded_guards is not None]
    found = [(failure[0], *each) for each in recorded if (failure := first_failure(each[0].guards, values))]
    if not found:
        return None
    index, recorded_guards, nearest = max(found, key=lambda each: each[0])
    guard = recorded_guards.guards[index]
    source = getattr(guard, "source", None)
    is_outcome = point.continuation.positions and isinstance(source, Argument) and source.index == len(values) - 1
    if (is_outcome and type(values[-1]) is bool) or _is_end_of_loop(guard) or _is_end_of_recursion(point, source):
        return None
    if isinstance(source, Attribute) and source.name == "pc" and getattr(source.base, "function", None) is state_of:
        return None
    changes = all_changes(recorded_guards.guards[index:], values)
    return Recompiled(function, changes, recorded_guards.origin(index) or start, nearest) if changes else None


def _is_end_of_loop(guard: Any) -> bool:
    return getattr(getattr(guard, "other", None), "value", None) is Marker.EXHAUSTED


def _is_end_of_recursion(point: EntryPoint, source: Source | None) -> bool:
    """Whether the failed guard is on the spilled frames of a recursion: there are fewer of them, or none."""
    if point.code is not return_through.__code__ or source is None:
        return False
    return any(isinstance(part, Argument) and part.name == "spilled" for part in in_order(source, lambda _: False))
