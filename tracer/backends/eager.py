"""The `eager` backend, which runs the FX graph without compiling it."""

from __future__ import annotations

from torch.fx._lazy_graph_module import _LazyGraphModule

from tracer.backends.aot.eager_graph import GraphSource
from tracer.backends.job import CompiledGraph, Job
from tracer.backends.script import forward_source


def uncompiled(job: Job, storable: bool) -> CompiledGraph:
    """Runs the graph as it is. A fallback for a failed compilation isn't `storable`, so the next process retries."""
    module = job.module
    _LazyGraphModule.force_recompile(module)
    return CompiledGraph(module.forward, save=(lambda: GraphSource(forward_source(module))) if storable else None)
