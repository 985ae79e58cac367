"""The `aot_eager` backend: traces forward and backward with AOTAutograd, and runs the ATen operators one by one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import GraphModule

from tracer.backends.aot.backward import with_eager_backward
from tracer.backends.aot.eager_graph import EagerGraph
from tracer.backends.aot.invoke import trace_to_aten
from tracer.backends.aot.lowering import lower
from tracer.backends.calling import adapt
from tracer.backends.isolation import compiling
from tracer.backends.job import CompiledGraph, Job
from tracer.backends.passes.floats import floats_to_tensors
from tracer.backends.passes.foreach import unroll_foreach_on_cpu
from tracer.backends.workarounds import Workarounds
from tracer.backends.workarounds.table import Stage
from tracer.events import GeneratedCode
from tracer.settings import Settings


def compile_jobs(jobs: Sequence[Job], settings: Settings) -> list[CompiledGraph]:
    return list(map(_compile, jobs))


def _compile(job: Job) -> CompiledGraph:
    workarounds = Workarounds(for_aot_eager=True)

    def partition(split: Callable[[], Any], joint: GraphModule, count: int) -> Any:
        for rewrite in (*workarounds.passes(Stage.JOINT), *workarounds.passes(Stage.BEFORE_PARTITION)):
            rewrite(joint.graph)
        return workarounds.partition(split, joint, count)

    with compiling(), workarounds.patches():
        lowered = lower(job, [unroll_foreach_on_cpu, floats_to_tensors, *workarounds.passes(Stage.TRACED)])
        with lowered.grad_mode():
            call, graphs = trace_to_aten(lowered.module, lowered.fakes, lowered.mode, partition)
    run = with_eager_backward(adapt(call, lowered.convention), EagerGraph.of(job))
    return CompiledGraph(run, lambda: [GeneratedCode(graph.code.strip()) for graph in graphs])
