"""Folds the event stream into findings as it arrives, so that memory doesn't grow with the number of runs."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import time
from collections import deque
from typing import Any

from tracer import events
from tracer.reasons import CATALOGUE
from tracer.report import hints
from tracer.report.excerpts import Excerpts
from tracer.report.records import (
    Break,
    Findings,
    Function,
    Interruption,
    Link,
    Listing,
    Node,
    Recompile,
    Scope,
    Segment,
)

_SECONDS_PER_HIT = 1e-3
"""The weight of a hit in the ranking. The fusion that a break prevents can't be measured, and its native call can."""

_SHORTEST_PAUSE = 2e-4
"""Bookkeeping that takes longer is taken out of the time of the native call that it happened in."""
_LAYERS = os.path.join(os.sep, "torch", "nn", "")
_NOWHERE = events.SourceSpan("<unknown>", "<unknown>", 0)


class _Thread(threading.local):
    """What the recorder keeps for each thread, to relate an event to those before it."""

    def __init__(self) -> None:
        self.called: dict[str, Function] = {}
        self.recompiling: Recompile | None = None
        self.changes: dict[str, int] = {}
        """For each "old -> new" of this call, the index of the first recompilation that it caused."""
        self.pauses: deque[tuple[float, float]] = deque(maxlen=1024)
        """When each compilation or slow piece of bookkeeping ended, and how long it took."""

    def paused_in_last(self, seconds: float) -> float:
        since = time.perf_counter() - seconds
        recent = itertools.takewhile(lambda pause: pause[0] > since, reversed(self.pauses))
        return sum(length for _, length in recent)


class Recorder:
    """Updates a report's findings with each event, from any thread."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._excerpts = Excerpts(findings.sources)
        self._began = time.perf_counter()
        self._lock = threading.RLock()
        self._thread = _Thread()
        self._functions: dict[tuple[str, str, int], Function] = {}
        self._segments: dict[events.SegmentInfo, Segment] = {}
        self._breaks: dict[object, Break] = {}
        self._slowest_hit: dict[Break, float] = {}
        self._fallbacks: dict[object, Interruption] = {}
        self._links: dict[tuple[int | None, int], Link] = {}

    def add(self, event: events.Event) -> None:
        began = time.perf_counter()
        with self._lock:
            match event:
                case events.Ran():
                    self._ran(event)
                case events.Called():
                    self._called(event)
                case events.Compiled():
                    self._compiled(event.segment)
                case events.Recompiled():
                    self._recompiled(event)
                case events.FellBack():
                    self._fell_back(event)
                case events.Refused():
                    self._hit(self._break(event.stop), 0.0)
        if (ended := time.perf_counter()) - began > _SHORTEST_PAUSE:
            self._thread.pauses.append((ended, ended - began))

    def _called(self, event: events.Called) -> None:
        key = (event.function, event.place.file, event.place.line)
        if (function := self._functions.get(key)) is None:
            function = self._functions[key] = Function(*key)
            self._findings.functions.append(function)
            self._excerpts.keep(event.place.file)
        function.calls += 1
        self._thread.called[event.function] = function
        self._thread.changes.clear()
        self._thread.recompiling = None  # The last one may have ended in a fallback.

    def _compiled(self, info: events.SegmentInfo) -> None:
        segment = self._segments.get(info) or self._add_segment(info)
        seconds = info.trace_seconds + info.compile_seconds
        segment.compiled_at = max(0.0, time.perf_counter() - self._began - seconds)
        segment.trace_seconds, segment.compile_seconds = info.trace_seconds, info.compile_seconds
        if recompile := self._thread.recompiling:
            recompile.segment, recompile.seconds = segment.id, seconds
        self._thread.recompiling = None
        self._thread.pauses.append((time.perf_counter(), seconds))

    def _recompiled(self, event: events.Recompiled) -> None:
        place = self._locate(_without_layers(events.with_user_callers(event.stack)))
        recompile = Recompile(cause=event.cause, hint=hints.for_recompilation(event.cause), **place)
        index, change = len(self._findings.recompiles), event.cause.rpartition("`: ")[2]
        if (first := self._thread.changes.setdefault(change, index)) != index:
            recompile.follows = first
        self._findings.recompiles.append(recompile)
        self._thread.recompiling = recompile

    def _ran(self, event: events.Ran) -> None:
        native_seconds = max(0.0, event.native_seconds - self._thread.paused_in_last(event.native_seconds))
        segment = self._segments.get(event.segment) or self._add_segment(event.segment)
        segment.runs += 1
        segment.guard_seconds += event.guard_seconds
        segment.run_seconds += event.run_seconds
        previous = event.previous and self._segments.get(event.previous)
        self._link(previous.id if previous else None, segment.id)
        if (function := self._thread.called.get(event.function)) is not None:
            function.graph_runs += segment.operators > 0
            function.break_hits += event.segment.stop is not None
        if event.segment.stop is not None:
            # A break is listed once it is reached. A segment whose graph fails never gets there.
            stop = self._break(event.segment.stop)
            segment.stop = stop.id
            self._hit(stop, native_seconds)

    def _hit(self, stop: Break, native_seconds: float) -> None:
        stop.count += 1
        stop.native_seconds += native_seconds
        self._slowest_hit[stop] = max(self._slowest_hit.get(stop, 0.0), native_seconds)
        self._findings.breaks.sort(key=self._cost, reverse=True)

    def _cost(self, stop: Break) -> float:
        """The cost by which breaks are ranked. Of several hits the slowest is left out: mostly it sets things up."""
        return stop.count * _SECONDS_PER_HIT + stop.native_seconds - self._slowest_hit.get(stop, 0.0) * (stop.count > 1)

    def _fell_back(self, event: events.FellBack) -> None:
        key = (event.function, _identity(event.reason, event.stack))
        if (fallback := self._fallbacks.get(key)) is None:
            fallback = self._fallbacks[key] = Interruption(hint=hints.for_reason(event.reason), **self._describe(event))
            fallback.function = event.function
            self._findings.fallbacks.append(fallback)
        fallback.count += 1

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
            listing=functools.cache(lambda: self._listing(info.listing())),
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

    def _listing(self, listing: events.Listing) -> Listing:
        """Converts a listing for the report. Nodes share most of their stacks, so these are stored once, as a tree."""
        scopes: list[Scope] = []
        known: dict[tuple[int | None, str, events.SourceSpan], int] = {}
        nodes = []
        for node in listing.nodes:
            scope = None
            for depth, place in enumerate(node.stack):
                caller = node.callers[depth] if depth < len(node.callers) else place.function
                key = (scope, caller, place)
                if key not in known:
                    known[key] = len(scopes)
                    scopes.append(Scope(scope, caller, self._excerpts.frame(place)))
                scope = known[key]
            nodes.append(Node(node.name, node.kind, node.target, node.code, list(node.inputs), node.value, scope))
        texts = (listing.prologue, listing.epilogue, listing.backend_code, listing.script)
        return Listing(nodes, scopes, list(listing.guards), *texts)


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
