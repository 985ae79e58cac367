"""The `eager` backend, which runs the FX graph without compiling it."""

from __future__ import annotations

from torch.fx._lazy_graph_module import _LazyGraphModule

from tracer.backends.artifacts import dump_source
from tracer.backends.job import CompiledGraph, Job
from tracer.settings import Settings


def compile_job(job: Job, settings: Settings) -> CompiledGraph:
    return uncompiled(job, storable=False)


def uncompiled(job: Job, storable: bool) -> CompiledGraph:
    """Runs the graph as it is. A fallback for a failed compilation isn't `storable`, so the next process retries."""
    module = job.module
    _LazyGraphModule.force_recompile(module)
    return CompiledGraph(module.forward, save=(lambda: dump_source(module)) if storable else None)
