"""Compiles a graph in parts. Equal parts compile once, and a chain of calls runs them in their order.

There are two reasons to cut. One is the wait: a repeated block need only be compiled once (`repeat_plan.py`).

The other is that autograd takes a compiled graph for one node. If there are several differentiable results, a gradient
or a hook on one would miss the paths that lead on to another. And a result that isn't differentiated would get a
gradient of zeros, which `0 * inf` turns into NaN. So the gradients of all nodes in a part come from the same results.
Its backward then runs just when eager's would, and nothing in it is idle.
"""

from __future__ import annotations

import dataclasses

from tracer.backends import eager
from tracer.backends.artifacts import ChainArtifact
from tracer.backends.calling import chain
from tracer.backends.job import CompiledGraph, CompileJobs, Job
from tracer.backends.parts.cutting import (
    Marks,
    Plan,
    can_compile,
    cut,
    is_negated_result,
    is_worth_compiling,
    node_names,
    plan_calls,
)
from tracer.backends.parts.gradient_flow import find_gradient_flow
from tracer.backends.parts.jobs import JobBuilder
from tracer.backends.parts.repeat_plan import plan_for_repeats
from tracer.events import GeneratedCode
from tracer.ir.graph import ends_with_history


def compile_in_parts(job: Job, compile_jobs: CompileJobs, may_share: bool) -> CompiledGraph:
    """Compiles `job` whole or in parts. Without `may_share`, each part has code of its own, so repeats aren't cut."""
    plan = (may_share and plan_for_repeats(job)) or _plan_for_autograd(job, may_share)
    if plan is None:
        return _called_for(compile_jobs([job])[0], [node_names(job)])
    compiled = iter(compile_jobs([each for at, each in enumerate(plan.jobs) if at not in plan.eager]))
    graphs = [
        eager.uncompiled(each, storable=True) if at in plan.eager else _called_for(next(compiled), plan.calls[at])
        for at, each in enumerate(plan.jobs)
    ]
    source, savers = plan.source, [each.save for each in graphs if each.save]
    return CompiledGraph(
        chain(source, [each.run for each in graphs]),
        lambda: [GeneratedCode(source), *(code for each in graphs for code in each.generated())],
        (lambda: ChainArtifact(source, [save() for save in savers])) if len(savers) == len(graphs) else None,
        has_eager_draws=all(each.has_eager_draws for each in graphs),
    )


def _called_for(graph: CompiledGraph, calls: list[tuple[str, ...]]) -> CompiledGraph:
    """Notes which nodes the graph's code stands for. The code may come from the cache, and so from another graph."""
    generated = graph.generated
    return dataclasses.replace(graph, generated=lambda: [each._replace(calls=tuple(calls)) for each in generated()])


def _plan_for_autograd(job: Job, may_share: bool) -> Plan | None:
    if not _has_several_differentiable_results(job) and not any(map(is_negated_result, job.module.graph.nodes)):
        return None
    flow = find_gradient_flow(job)
    parts = cut(job.module.graph, flow, Marks())
    if len(parts) == 1 and not parts[0].runs_eagerly:
        return None
    for part in parts:
        part.runs_eagerly = part.runs_eagerly or not is_worth_compiling(part) or not can_compile(part, flow)
    return plan_calls(job, parts, JobBuilder(job, flow, levels_inputs=False), may_share)


def _has_several_differentiable_results(job: Job) -> bool:
    """Whether more than one of the results and the mutated inputs may have a history."""
    graph = job.module.graph
    writes_with_grad = bool(job.written) and any(node.meta.get("gives_input_a_history") for node in graph.nodes)
    results = sum(map(ends_with_history, graph.output_node().all_input_nodes))
    return results + (len(job.written) if writes_with_grad else 0) > 1
