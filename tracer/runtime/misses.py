"""Decides what happens when no cached segment fits: compile one, or run natively and say why."""

from __future__ import annotations

import os
import threading
import warnings
from typing import Any

from tracer import events, reasons
from tracer._native import first_match
from tracer.continuation import Entry
from tracer.cpython.instructions import Marker
from tracer.errors import GraphBreakError, TracerError, TracerWarning
from tracer.events import FellBack, Place, Stack, is_own_file, users_place
from tracer.guards.explain import first_failure
from tracer.guards.predicates import SameModes
from tracer.guards.sources import Argument
from tracer.limits import current_limits
from tracer.reasons import GiveUp, Reason, explain
from tracer.runtime.cache import Cache
from tracer.runtime.checker import make_checker
from tracer.runtime.segment import Point, Segment
from tracer.torch_compat.modes import current_modes

_MOST_CANDIDATES = 256
Match = tuple[tuple[Any, Segment], tuple[Any, ...]]


class _Lock:
    """Neither fake tensors nor Inductor may be used by two threads at once. A forked child starts with it free."""

    lock = threading.RLock()


os.register_at_fork(after_in_child=lambda: setattr(_Lock, "lock", threading.RLock()))


class Misses:
    def __init__(self, cache: Cache, name: str, module: Any) -> None:
        self._cache, self._name = cache, name
        # Two models may share all their code and differ in every size, so each has a history of its own.
        self._histories = cache.histories if module is None else {}
        self._compiled: dict[Point, int] = {}
        self._over_limit: dict[Point, Match] = {}
        self._warned: set[str] = set()

    def resolve(self, point: Point, values: list[Any]) -> Match:
        if point in self._over_limit:
            return self._over_limit[point]
        with _Lock.lock:
            return first_match(point.candidates, values) or self._add_segment(point, values)

    def _add_segment(self, point: Point, values: list[Any]) -> Match:
        # Tracing needs fake tensors and sympy, which take a second to import. A warm process never gets here.
        from tracer.runtime.compiler import Compilation

        start = stack_of(point.entry, values, self._cache)
        modes, limits, count = current_modes(), current_limits(), self._compiled.get(point, 0)
        if modes.foreign:
            mode = "a dispatch mode, a `torch.func` transform or the JIT tracer"
            return self._keep(
                point, self._native([SameModes(modes)], GiveUp(reasons.FOREIGN_MODE, mode=mode), start), values
            )
        if count >= limits.recompiles:
            cause, stack = _why_none_fits(point, values) or ("another result of a native call", start)
            segment = self._native([], GiveUp(reasons.RECOMPILE_LIMIT, count=count, cause=cause), stack or start)
            return self._over_limit.setdefault(point, ((None, segment), ()))
        if events.listeners and (why := _why_none_fits(point, values)) is not None:
            events.emit(events.Recompiled(self._name, why[0], why[1] or start))
        compilation = Compilation(
            self._cache, self._name, point, values, self._histories, limits, start, self._complain
        )
        try:
            candidate = compilation.run()
        except GiveUp as cause:
            candidate = self._native(compilation.guards, cause, compilation.stack or start)
        except TracerError:
            raise
        except Exception as error:
            if self._cache.settings.fullgraph:
                raise TracerError(reasons.INTERNAL_ERROR.what.format(error=repr(error))) from error
            bug = GiveUp(reasons.INTERNAL_ERROR, error=repr(error))
            bug.__cause__ = error
            candidate = self._native(compilation.guards, bug, compilation.stack or start)
        self._compiled[point] = count + 1
        return self._keep(point, candidate, values)

    def _keep(self, point: Point, candidate: Any, values: list[Any]) -> Match:
        if isinstance(candidate, Segment):
            candidate = make_checker(candidate.guards, ()), candidate
        given = candidate[0](values)
        if given is None:
            # Another thread has changed something since, or a guard is wrong.
            failure = first_failure(candidate[1].guards, values)
            bug = GiveUp(reasons.INTERNAL_ERROR, error=f"a new segment's own guards fail at {failure and failure[1]}")
            return (None, self._native([], bug, stack_of(point.entry, values, self._cache))), ()
        point.candidates = [candidate, *point.candidates[:_MOST_CANDIDATES]]
        return candidate, given

    def _native(self, guards: list[Any], cause: GiveUp, stack: Stack) -> Segment:
        event = FellBack(self._name, cause.reason.slug, str(cause), stack)
        if cause.reason in (reasons.RECOMPILE_LIMIT, reasons.TRACE_LIMIT, reasons.INTERNAL_ERROR):
            if self._cache.settings.fullgraph:
                raise GraphBreakError(
                    explain(cause.reason, f"`{self._name}` can't be compiled: {cause}", stack)
                ) from cause.__cause__
            self._complain(cause.reason, f"`{self._name}` runs as plain Python: {cause}", stack, cause.__cause__)
        return Segment(guards, lambda index: stack, fallback=event)

    def _complain(self, reason: Reason, message: str, stack: Stack, cause: BaseException | None = None) -> None:
        """Warns once for each reason."""
        if reason.slug not in self._warned:
            self._warned.add(reason.slug)
            warning = TracerWarning(f"{message}. {reason.hint}")
            warning.__cause__ = cause
            place = users_place(stack)
            warnings.warn_explicit(warning, TracerWarning, place.file, place.line)


def stack_of(entry: Entry, values: list[Any], cache: Cache) -> Stack:
    """Where a segment starts."""
    places = [Place.of(routine.code, routine.instructions[pc].position) for routine, pc, _ in entry.positions]
    places = [place for place in places if not is_own_file(place.file)]
    code = cache.code if entry.positions or is_own_file(values[-1].__code__.co_filename) else values[-1].__code__
    return tuple(places) or (Place(code.co_filename, code.co_qualname, code.co_firstlineno),)


def _why_none_fits(point: Point, values: list[Any]) -> tuple[str, Stack] | None:
    """Compares with the nearest segment. None if this is a first compilation, or just the other side of a branch."""
    failures = [(first_failure(segment.guards, values), segment) for _, segment in point.candidates]
    found = [(*failure, segment) for failure, segment in failures if failure is not None]
    if not found:
        return None
    index, cause, segment = max(found, key=lambda each: each[0])
    source = getattr(segment.guards[index], "source", None)
    is_outcome = point.entry.positions and isinstance(source, Argument) and source.index == len(values) - 1
    if (is_outcome and type(values[-1]) is bool) or is_end_of_loop(segment.guards[index]):
        return None
    return cause, segment.origin(index)


def is_end_of_loop(guard: Any) -> bool:
    return getattr(getattr(guard, "other", None), "value", None) is Marker.EXHAUSTED
