"""Compiles a trace: hands its graph to the backend, and turns its guards and side effects into code."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from tracer import backends, events, progress, reasons
from tracer.backends.job import Postponed
from tracer.compilation.codegen import epilogue_function
from tracer.compilation.listing import lazy_listing
from tracer.compilation.results import repairs_for
from tracer.errors import BackendError, TracerError, TracerWarning
from tracer.events import FellBack, SegmentInfo, Stack, innermost_user_span
from tracer.ir.aliasing import overlap_guard
from tracer.ir.guards.predicates import Equal, Guard
from tracer.ir.guards.program import flatten
from tracer.ir.guards.sources import Computed
from tracer.ir.segment import CompiledSegment, new_segment_id
from tracer.ir.side_effects import Constant, Epilogue, needs_graph
from tracer.ir.trace import RecordedGuards, Trace, TracedGraph
from tracer.settings import Settings


class _Reporter(NamedTuple):
    """Tells the user that a graph runs uncompiled. A check may keep it for a later call, so it holds no arguments."""

    name: str
    start: Stack
    warn: Callable[..., None]

    def note(self, reason: reasons.Reason, what: str, stack: Stack = ()) -> None:
        events.emit(FellBack(self.name, reason.slug, what, stack or self.start))

    def wrong_result(self, difference: str, stack: Stack) -> None:
        reason, stack = reasons.WRONG_RESULT, stack or self.start
        what = reason.what.format(difference=difference)
        self.note(reason, what, stack)
        message = f"A graph of `{self.name}` runs uncompiled: from {innermost_user_span(stack)} on, {what}"
        self.warn(reason, message, stack)


def compile_trace(
    trace: Trace,
    inputs: Sequence[Any],
    settings: Settings,
    name: str,
    start: Stack,
    warn: Callable[..., None],
    cache: backends.GraphCache = backends.no_cache,
) -> CompiledSegment:
    """Compiles a trace into a segment.

    `inputs` are example inputs for the graph, which pass the trace's guards. `name`, `start` and `warn` are those of
    the `CompileRequest`.
    """
    began, graph = time.perf_counter(), trace.graph
    compiled, added = None, list[Guard]()
    if graph is not None:
        with torch._C.DisableTorchFunction() if graph.disables_torch_function else contextlib.nullcontext():
            compiled, added = _compile_graph(trace, graph, inputs, settings, _Reporter(name, start, warn), cache)
    seconds = time.perf_counter() - began
    guards = _with_guards(trace, added)
    repairs = repairs_for(graph) if graph else []
    info = SegmentInfo(
        id=new_segment_id(),
        function=name,
        start=start,
        stop=trace.break_site and trace.break_site.event,
        operators=graph.operators if graph else 0,
        backend=backends.backend_name(settings),
        trace_seconds=0.0,
        compile_seconds=seconds,
        listing=lazy_listing(trace, guards.guards, repairs, compiled),
        check=compiled.check if compiled else "",
    )
    return CompiledSegment(
        program=flatten(guards.guards, [*trace.epilogue.gathered, *(graph.inputs if graph else ())]),
        graph=compiled.run if compiled else None,
        save_graph=compiled.save if compiled else None,
        disables_torch_function=bool(graph and graph.disables_torch_function),
        first_input=len(trace.epilogue.gathered),
        epilogue=epilogue_function(trace.epilogue, repairs),
        early_epilogue=_early_epilogue(trace.epilogue, graph.rollback.early_statements if graph else 0),
        ending=trace.ending,
        break_site=trace.break_site,
        rollback=graph.rollback if graph else None,
        info=info,
        recorded_guards=lambda: guards,
        is_awaited=compiled.is_awaited if compiled else None,
    )


def _compile_graph(
    trace: Trace,
    graph: TracedGraph,
    inputs: Sequence[Any],
    settings: Settings,
    reporter: _Reporter,
    cache: backends.GraphCache,
) -> tuple[backends.CompiledGraph, list[Guard]]:
    """Gives the compiled graph, and the guards that its code needs apart from those on sizes."""
    written = graph.aliasing.written
    job = backends.Job(graph.module, inputs, trace.symbols.env if trace.symbols else None, written, graph.static)
    guards = []
    if written and settings.backend != "eager":
        guard, overlaps = overlap_guard(graph.inputs, inputs, written)
        guards.append(guard)
        if overlaps and isinstance(settings.backend, str):
            reporter.note(reasons.SHARED_MEMORY, reasons.SHARED_MEMORY.what)
            return _uncompiled(job), guards
    progress.note(f"compiling {graph.operators:,} operators with {backends.backend_name(settings)}")
    try:
        return backends.compile_graph(job, settings, reporter.wrong_result, cache), guards
    except Postponed as postponed:
        waiting = dataclasses.replace(_uncompiled(job), is_awaited=postponed.is_awaited)
        return waiting, [*guards, Equal(Computed(postponed.is_awaited, ()), True)]
    except (TracerError, TracerWarning):
        raise
    except Exception as error:
        reason = reasons.BACKEND_FAILED
        cause = f"{type(error).__name__}: {str(error).strip()[:1000]}"
        what = reason.what.format(error=cause) + _script_note(graph.module)
        if settings.fullgraph:
            raise BackendError(reasons.explain(reason, what, reporter.start)) from error
        reporter.note(reason, what)
        reporter.warn(reason, f"A graph of `{reporter.name}` runs uncompiled: {what}", reporter.start, error)
        return _uncompiled(job), guards


def _uncompiled(job: backends.Job) -> backends.CompiledGraph:
    return backends.compile_graph(job, Settings(backend="eager"))


def _script_note(module: torch.fx.GraphModule) -> str:
    try:
        return f" (the graph is saved as {backends.save_script(module)})"
    except OSError:
        return ""


def _with_guards(trace: Trace, added: list[Guard]) -> RecordedGuards:
    """The trace's guards, the added ones and those on sizes. No line causes an added one, so it points at the end."""
    own, origin = trace.guards
    later = [*((guard, trace.end) for guard in added), *(trace.symbols.guards() if trace.symbols else ())]
    guards = [*own, *(guard for guard, _ in later)]
    return RecordedGuards(guards, lambda index: origin(index) if index < len(own) else later[index - len(own)][1])


def _early_epilogue(epilogue: Epilogue, count: int) -> Callable[..., Any] | None:
    """Compiles the first `count` statements, as far as they can do without the results of a graph that has failed."""
    statements = tuple(itertools.takewhile(lambda each: not needs_graph(each), epilogue.statements[:count]))
    return epilogue_function(Epilogue(statements, Constant(None), epilogue.gathered)) if statements else None
