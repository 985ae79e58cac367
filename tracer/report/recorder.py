"""Folds the event stream into findings as it arrives, so that memory doesn't grow with the number of runs."""

from __future__ import annotations

import functools
import os
import threading
import time
from collections import defaultdict
from typing import Any

from tracer import events
from tracer.events import Change, ChangeKind
from tracer.reasons import CATALOGUE
from tracer.report import hints, listings
from tracer.report.excerpts import Excerpts
from tracer.report.kernels import KernelTimes
from tracer.report.records import Break, Findings, Function, Interruption, Link, Recompile, Segment
from tracer.report.timings import CallTimes, Median, Total

_LAYERS = os.path.join(os.sep, "torch", "nn", "")
_NOWHERE = events.SourceSpan("<unknown>", "<unknown>", 0)
_OF_TENSORS = (ChangeKind.SIZE, ChangeKind.SIZE_CONDITION, ChangeKind.DIMENSIONS, ChangeKind.LAYOUT)


class _Thread(threading.local):
    """What the recorder keeps for each thread, to relate an event to those before it."""

    def __init__(self) -> None:
        self.called: dict[str, Function] = {}
        self.recompiling: Recompile | None = None
        self.changes: dict[object, int] = {}
        """For each change of this call, the index of the first recompilation that it caused."""


class Recorder:
    """Updates a report's findings with each event, from any thread."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._excerpts = Excerpts(findings.sources)
        self._began = time.perf_counter()
        self._lock = threading.RLock()
        self._thread = _Thread()
        self._functions: dict[events.Called, Function] = {}
        self._segments: dict[events.SegmentInfo, Segment] = {}
        self._breaks: dict[object, Break] = {}
        self._call_times = defaultdict[Function, CallTimes](CallTimes)
        self._run_times = defaultdict[Segment, tuple[Median, Median]](lambda: (Median(), Median()))
        self._losses = defaultdict[Break, tuple[Total, Total]](lambda: (Total(), Total()))
        """For each break, the time of its native calls, and the time to get from there into a graph again."""
        self._kernel_times = KernelTimes()
        self._fallbacks: dict[object, Interruption] = {}
        self._links: dict[tuple[int | None, int], Link] = {}

    def add(self, event: events.Event) -> None:
        with self._lock:
            match event:
                case events.Ran():
                    self._ran(event)
                case events.Called():
                    self._called(event)
                case events.Returned():
                    self._returned(event)
                case events.Timed():
                    self._timed(event)
                case events.KernelsRan():
                    self._kernel_times.add(event)
                case events.Compiled():
                    self._compiled(event.segment)
                case events.Abandoned():
                    self._waited(event.function, event.seconds, None)
                case events.Recompiled():
                    self._recompiled(event)
                case events.FellBack():
                    self._fallback(event).count += 1
                case events.Refused():
                    self._hit(self._break(event.stop), 0.0)

    def _called(self, event: events.Called) -> None:
        if (function := self._functions.get(event)) is None:
            function = self._functions[event] = Function(event.function, event.place.file, event.place.line)
            self._findings.functions.append(function)
            self._excerpts.keep(event.place.file)
        function.calls += 1
        self._thread.called[event.function] = function
        self._thread.changes.clear()
        self._thread.recompiling = None  # The last one may have ended in an error.

    def _returned(self, event: events.Returned) -> None:
        if (function := self._functions.get(event.call)) is None:
            return  # The call began before the recording.
        self._call_times[function].count(event)
        if event.is_eager:
            function.eager_calls += 1
            function.eager_total_seconds += event.own_seconds
        elif event.fallback is not None:
            fallback = self._fallback(event.fallback)
            fallback.lost_seconds = (fallback.lost_seconds or 0.0) + event.own_seconds
            self._findings.fallbacks.sort(key=_lost_seconds, reverse=True)

    def _timed(self, event: events.Timed) -> None:
        if (function := self._functions.get(event.call)) is not None:
            self._call_times[function].add(event)
            function.settled = self._call_times[function].settled()

    def _compiled(self, info: events.SegmentInfo) -> None:
        segment = self._segments.get(info) or self._add_segment(info)
        seconds = info.trace_seconds + info.compile_seconds
        segment.compiled_at = max(0.0, time.perf_counter() - self._began - seconds)
        segment.trace_seconds, segment.compile_seconds = info.trace_seconds, info.compile_seconds
        self._waited(info.function, seconds, segment)

    def _waited(self, name: str, seconds: float, segment: Segment | None) -> None:
        if function := self._thread.called.get(name):
            function.wait_seconds += seconds
            function.abandoned_seconds += seconds * (segment is None)
        if recompile := self._thread.recompiling:
            recompile.segment, recompile.seconds = segment.id if segment else None, seconds
        self._thread.recompiling = None

    def _recompiled(self, event: events.Recompiled) -> None:
        place = self._locate(_without_layers(events.with_user_callers(event.stack)))
        hint, replaced = hints.for_change(event.changes[0]), event.replaces and self._segments.get(event.replaces)
        recompile = Recompile(cause=event.cause, changes=list(event.changes), hint=hint, **place)
        recompile.replaces = replaced.id if replaced else None
        index, seen = len(self._findings.recompiles), self._thread.changes
        if index not in (firsts := [seen.setdefault(_essence(change), index) for change in event.changes]):
            recompile.follows = firsts[0]
        self._findings.recompiles.append(recompile)
        self._thread.recompiling = recompile

    def _ran(self, event: events.Ran) -> None:
        segment = self._segments.get(event.segment) or self._add_segment(event.segment)
        segment.runs += 1
        segment.guard_seconds += event.guard_seconds
        segment.run_seconds += event.run_seconds
        guards, runs = self._run_times[segment]
        guards.add(event.guard_seconds)
        runs.add(event.run_seconds)
        if segment.runs > 1:
            segment.settled_guard_seconds, segment.settled_run_seconds = guards.value, runs.value
        previous = event.previous and self._segments.get(event.previous)
        self._link(previous.id if previous else None, segment.id)
        if previous and event.previous and event.previous.stop:
            crossed = self._break(event.previous.stop)
            self._losses[crossed][1].add(event.guard_seconds + event.run_seconds * (not segment.operators))
            self._rank(crossed)
        if (function := self._thread.called.get(event.function)) is not None:
            function.graph_runs += segment.operators > 0
            function.break_hits += event.segment.stop is not None
        if event.segment.stop is not None:
            # A break is listed once it is reached. A segment whose graph fails never gets there.
            stop = self._break(event.segment.stop)
            segment.stop = stop.id
            self._hit(stop, event.native_seconds)

    def _hit(self, stop: Break, native_seconds: float) -> None:
        stop.count += 1
        stop.native_seconds += native_seconds
        self._losses[stop][0].add(native_seconds)
        self._rank(stop)

    def _rank(self, stop: Break) -> None:
        stop.lost_seconds = sum(total.value for total in self._losses[stop])
        self._findings.breaks.sort(key=_lost_seconds, reverse=True)

    def _fallback(self, event: events.FellBack) -> Interruption:
        key = (event.function, _identity(event.reason, event.stack))
        if (fallback := self._fallbacks.get(key)) is None:
            fallback = self._fallbacks[key] = Interruption(hint=hints.for_reason(event.reason), **self._describe(event))
            fallback.function = event.function
            self._findings.fallbacks.append(fallback)
        return fallback

    def _link(self, source: int | None, target: int) -> None:
        if (link := self._links.get((source, target))) is None:
            link = self._links[source, target] = Link(source, target)
            self._findings.links.append(link)
        link.count += 1

    def _add_segment(self, info: events.SegmentInfo) -> Segment:
        start = _user_span(info.start)
        self._excerpts.keep(start.file)
        segment = Segment(
            id=len(self._segments) + 1,
            function=info.function,
            file=start.file,
            line=start.line,
            stop=None,
            operators=info.operators,
            backend=info.backend,
            storage=info.storage,
            check=info.check,
            compiled_at=None,
            trace_seconds=0.0,
            compile_seconds=0.0,
            listing=functools.cache(lambda: listings.converted(info.listing(), self._excerpts, self._kernel_times)),
        )
        (self._findings.graphs if info.operators else self._findings.graphless).append(segment)
        self._segments[info] = segment
        return segment

    def _break(self, stop: events.Break) -> Break:
        key = _identity(stop.reason, stop.stack)
        if key not in self._breaks:
            self._breaks[key] = self._add_break(stop)
        return self._breaks[key]

    def _add_break(self, stop: events.Break) -> Break:
        """Adds a break, or merges it with one on the same user's line: a library call may break at a dozen lines."""
        breaks = self._findings.breaks
        new = Break(id=len(breaks) + 1, hint=hints.for_break(stop), **self._describe(stop))
        for known in breaks:
            if (known.reason, known.file, known.line) == (new.reason, new.file, new.line):
                listed = [*known.stack[-1:], *known.also_inside]
                known.also_inside += [frame for frame in new.stack[-1:] if frame.library and frame not in listed]
                return known
        breaks.append(new)
        return new

    def _describe(self, finding: events.Break | events.FellBack) -> dict[str, Any]:
        why = CATALOGUE[finding.reason].why if finding.reason in CATALOGUE else ""
        place = self._locate(events.with_user_callers(finding.stack))
        return {"reason": finding.reason, "what": finding.what, "why": why, **place}

    def _locate(self, stack: events.Stack) -> dict[str, Any]:
        place, frames = _user_span(stack), list(map(self._excerpts.narrow_frame, stack))
        return {"file": place.file, "line": place.line, "function": place.function, "stack": frames}


def _lost_seconds(finding: Interruption) -> float:
    return finding.lost_seconds or 0.0


def _essence(change: Change) -> object:
    """What tells a change from others of the same call. That of a tensor goes on to its results, under other names."""
    if change.kind in _OF_TENSORS:
        return change.kind, change.before, change.after
    if change.kind == ChangeKind.MODE:
        return change.subject.rpartition(".")[2], change.before, change.after
    return change.subject, change.before, change.after, change.remark


def _user_span(stack: events.Stack) -> events.SourceSpan:
    return events.innermost_user_span(stack) if stack else _NOWHERE


def _without_layers(stack: events.Stack) -> events.Stack:
    """Drops the innermost frames in `torch.nn`: which of its lines first looked at a tensor is of no interest."""
    while len(stack) > 1 and stack[-1].in_library and _LAYERS in stack[-1].file:
        stack = stack[:-1]
    return stack


def _identity(reason: str, stack: events.Stack) -> object:
    """The key of a finding: the reason, the innermost line, and the user's line from which that was reached."""
    lead, innermost = _user_span(stack), _user_span(stack[-1:])
    return reason, lead.file, lead.line, innermost.file, innermost.line
