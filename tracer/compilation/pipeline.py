"""From a cache miss to a compiled segment: load one from disk, or else trace, compile and store one."""

from __future__ import annotations

import dataclasses
import functools
import time

from tracer import progress
from tracer.backends import GraphCache
from tracer.compilation.compiler import compile_trace
from tracer.compilation.failure import Failure
from tracer.disk_cache.cache import DiskCache
from tracer.errors import TracerError, TracerWarning
from tracer.ir.segment import CompiledSegment, CompileRequest
from tracer.support.torch_function import without_users_modes

_WAITING = "not stored: its graph runs uncompiled while a worker compiles it"


def segment_for(request: CompileRequest) -> CompiledSegment | Failure:
    """Loads or compiles the segment for a call. The caller must be inside `exclusive_compilation()`."""
    began, disk = time.perf_counter(), DiskCache(request)
    with progress.shown(request.name):
        progress.note("loading from the disk cache")
        outcome = disk.load() or _trace_and_compile(request, disk)
    if isinstance(outcome, Failure):
        return outcome
    # Imports, loading and storing count as compiling, so that the two times add up to the whole wait.
    seconds = time.perf_counter() - began - outcome.info.trace_seconds
    return outcome._replace(info=dataclasses.replace(outcome.info, compile_seconds=seconds))


def _trace_and_compile(request: CompileRequest, disk: DiskCache) -> CompiledSegment | Failure:
    progress.note("tracing")
    trace = None
    try:
        # Tracing needs fake tensors and sympy, which take a second to import. A warm process never gets here.
        with without_users_modes():
            from tracer.compilation.tracing import trace_call
        began = time.perf_counter()
        traced = trace_call(request)
        if isinstance(traced, Failure):
            return traced
        trace, inputs = traced
        segment = compile_trace(
            trace, inputs, request.settings, request.name, request.start, request.warn, _graph_cache(request, disk)
        )
        seconds = time.perf_counter() - began - segment.info.compile_seconds
        segment = segment._replace(info=dataclasses.replace(segment.info, trace_seconds=seconds))
        progress.note("storing")
        outcome = _WAITING if segment.is_awaited else disk.store(segment, trace, inputs)
        return segment._replace(info=dataclasses.replace(segment.info, storage=outcome))
    except (TracerError, TracerWarning):
        raise
    except Exception as error:
        return Failure(error) if trace is None else Failure(error, trace.guards.guards, trace.end)


def _graph_cache(request: CompileRequest, disk: DiskCache) -> GraphCache:
    if not request.settings.background:
        return disk.graphs
    from tracer.compilation.background.cache import graphs

    return functools.partial(graphs, request.settings)
