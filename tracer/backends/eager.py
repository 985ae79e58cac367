"""Runs a graph as it is."""

from __future__ import annotations

from torch.fx._lazy_graph_module import _LazyGraphModule

from tracer.backends.job import CompiledGraph, Job
from tracer.settings import Settings


def compile_job(job: Job, settings: Settings) -> CompiledGraph:
    _LazyGraphModule.force_recompile(job.module)
    return CompiledGraph(job.module.forward)
