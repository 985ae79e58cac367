"""Traces a graph and its backward with AOTAutograd, and runs the resulting ATen operators one by one."""

from __future__ import annotations

from tracer.backends.backward import with_eager_backward
from tracer.backends.calling import adapt
from tracer.backends.job import CompiledGraph, Job
from tracer.backends.lowering import lower
from tracer.backends.passes.floats import floats_to_tensors
from tracer.backends.passes.foreach import unroll_foreach_on_cpu
from tracer.backends.uncompiled import Uncompiled
from tracer.settings import Settings
from tracer.torch_compat.aot_autograd import trace_to_aten
from tracer.torch_compat.isolation import compiling


def compile_job(job: Job, settings: Settings) -> CompiledGraph:
    with compiling():
        lowered = lower(job, [unroll_foreach_on_cpu, floats_to_tensors])
        call, graphs = trace_to_aten(lowered.module, lowered.fakes, lowered.mode)
    run = with_eager_backward(adapt(call, lowered.convention), Uncompiled.of(job))
    return CompiledGraph(run, lambda: "\n".join(graph.code for graph in graphs).strip())
