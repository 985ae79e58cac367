"""Traces a graph and its backward with AOTAutograd, and runs the resulting ATen operators one by one."""

from __future__ import annotations

from tracer.backends.backward import with_eager_backward
from tracer.backends.calling import adapt
from tracer.backends.job import CompiledGraph, Job
from tracer.backends.lowering import lower
from tracer.backends.passes.floats import floats_to_tensors
from tracer.backends.passes.foreach import unroll_foreach_on_cpu
from tracer.backends.passes.writes import (
    fill_diagonals_through_views,
    keep_written_layouts,
    reshape_out_of_place,
    save_no_overwritten_input,
)
from tracer.backends.uncompiled import Uncompiled
from tracer.settings import Settings
from tracer.torch_compat.aot_autograd import trace_to_aten
from tracer.torch_compat.isolation import compiling

_PASSES = (
    unroll_foreach_on_cpu,
    floats_to_tensors,
    keep_written_layouts,
    fill_diagonals_through_views,
    reshape_out_of_place,
)
"""Those that AOTAutograd needs, whatever runs its graphs."""


def compile_job(job: Job, settings: Settings) -> CompiledGraph:
    with compiling():
        lowered = lower(job, _PASSES)
        with lowered.grad_mode():
            call, graphs = trace_to_aten(lowered.module, lowered.fakes, lowered.mode, save_no_overwritten_input)
    run = with_eager_backward(adapt(call, lowered.convention), Uncompiled.of(job))
    return CompiledGraph(run, lambda: "\n".join(graph.code for graph in graphs).strip())
