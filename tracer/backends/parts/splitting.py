"""Compiles a graph in parts. Equal parts compile once, and a chain of calls runs them in their order.

There are two reasons to cut. One is the wait: a repeated block need only be compiled once (`repeats.py`).

The other is that autograd takes a compiled graph for one node. If there are several differentiable results, a gradient
or a hook on one would miss the paths that lead on to another. And a result that isn't differentiated would get a
gradient of zeros, which `0 * inf` turns into NaN. So the gradients of all nodes in a part come from the same results.
Its backward then runs just when eager's would, and nothing in it is idle.
"""

from __future__ import annotations

import dataclasses
import itertools
import operator
import sys
from collections import Counter
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from tracer.backends import eager
from tracer.backends.artifacts import ChainArtifact
from tracer.backends.calling import chain
from tracer.backends.job import CompiledGraph, CompileJobs, Job
from tracer.backends.parts.gradient_flow import GradientFlow, find_gradient_flow
from tracer.backends.parts.inner_backward import can_cut_before_backward, lay_out_gradients
from tracer.backends.parts.jobs import JobBuilder, Part
from tracer.backends.parts.repeats import FEWEST_NODES_SAVED, computing_nodes, find_cuts
from tracer.backends.parts.structure import structure_of
from tracer.backends.parts.views import hoist_indexed_views, picks_item, sink_returned_views, views_can_move
from tracer.backends.passes.editing import operation
from tracer.ir.aliasing import storage_id
from tracer.ir.graph import (
    backward_passes,
    copy_module,
    ends_with_history,
    facts_of_module,
    is_tensor,
    placeholders,
    tensors_in,
    value_of,
)

_FEWEST_OPERATORS = 3
"""A compiled node costs as much to call and to differentiate as a few eager operators do."""
_MOST_OPERANDS = 64
"""Inductor makes a kernel for each operand of a `stack` or a `cat`, such as the one that gathers a loop's results."""


class _Marks(NamedTuple):
    """The nodes that start a part, and those that run eagerly, for the sake of repeats."""

    starts: Collection[Node] = ()
    eager: Collection[Node] = ()


class _Plan(NamedTuple):
    """The distinct jobs of a graph's parts, and the source of a function that calls them as `parts[position]`."""

    jobs: list[Job]
    eager: set[int]
    source: str


def compile_in_parts(job: Job, compile_jobs: CompileJobs, may_share: bool) -> CompiledGraph:
    """Compiles `job` whole or in parts. Without `may_share`, each part has code of its own, so repeats aren't cut."""
    plan = (may_share and _plan_for_repeats(job)) or _plan_for_autograd(job, may_share)
    if plan is None:
        return compile_jobs([job])[0]
    compiled = iter(compile_jobs([each for at, each in enumerate(plan.jobs) if at not in plan.eager]))
    graphs = [
        eager.uncompiled(each, storable=True) if at in plan.eager else next(compiled)
        for at, each in enumerate(plan.jobs)
    ]
    source, savers = plan.source, [each.save for each in graphs if each.save]
    return CompiledGraph(
        chain(source, [each.run for each in graphs]),
        lambda: "\n\n".join(filter(None, (source, *(each.code() for each in graphs)))),
        (lambda: ChainArtifact(source, [save() for save in savers])) if len(savers) == len(graphs) else None,
        has_eager_draws=all(each.has_eager_draws for each in graphs),
    )


def _plan_for_autograd(job: Job, may_share: bool) -> _Plan | None:
    if not _has_several_differentiable_results(job) and not any(map(_is_negated_result, job.module.graph.nodes)):
        return None
    flow = find_gradient_flow(job)
    parts = _cut(job.module.graph, flow, _Marks())
    if len(parts) == 1 and not parts[0].runs_eagerly:
        return None
    for part in parts:
        part.runs_eagerly = part.runs_eagerly or not _is_worth_compiling(part) or not _can_compile(part, flow)
    return _plan(job, parts, JobBuilder(job, flow, levels_inputs=False), may_share)


def _plan_for_repeats(job: Job) -> _Plan | None:
    """None if cutting would save too little, or would leave to eager mode what a whole graph compiles."""
    cuts = find_cuts(job.module)
    if not cuts or not _allows_any_cut(job):
        return None
    job = dataclasses.replace(job, module=copy_module(job.module))
    marks = _mark(job.module, cuts)
    try:
        flow = find_gradient_flow(job, is_used_up=bool(backward_passes(job.module.graph)))
    except Exception:  # These cuts only save time, and the backend may well take the graph as a whole.
        return None
    parts = _cut(job.module.graph, flow, marks)
    for part in parts:
        part.runs_eagerly = part.runs_eagerly or not _is_worth_compiling(part)
        if not part.runs_eagerly and not _can_compile(part, flow):
            return None
    plan = _plan(job, parts, JobBuilder(job, flow, levels_inputs=True), may_share=True)
    left = sum(len(computing_nodes(each.module)) for at, each in enumerate(plan.jobs) if at not in plan.eager)
    whole = sum(len(part.nodes) for part in parts if not part.runs_eagerly)
    return plan if _saves_enough(whole, left) else None


def _allows_any_cut(job: Job) -> bool:
    """A collective must stay with its wait, and a size that depends on data with the node that finds it."""
    nodes = computing_nodes(job.module)
    finds_sizes = any(symbol.is_integer for node in nodes for symbol in node.meta.get("unbacked_bindings", ()))
    if finds_sizes or facts_of_module(job.module).exchanges:
        return False
    return views_can_move(nodes) and can_cut_before_backward(job)


def _saves_enough(whole: int, left: int) -> bool:
    """Whether parts with equal tokens have turned out equal, which they needn't be in how their nodes are wired."""
    return whole - left >= max(FEWEST_NODES_SAVED // 2, whole // 8)


def _mark(module: GraphModule, cuts: list[int]) -> _Marks:
    """Moves views out of the way of the cuts, and says where the parts start then."""
    nodes = computing_nodes(module)
    starts, eagerly = set[Node](), {node for node in nodes if len(node.all_input_nodes) > _MOST_OPERANDS}
    for start, stop in itertools.pairwise([0, *cuts, len(nodes)]):
        part = nodes[start:stop]
        eagerly.update(hoist_indexed_views(part))
        eagerly.update(sink_returned_views(part) if part else ())
        starts.update(part[:1])
    return _Marks(starts, eagerly.union(lay_out_gradients(module.graph)))


def _plan(job: Job, parts: list[Part], builder: JobBuilder, may_share: bool) -> _Plan:
    jobs, eagerly, lines = list[Job](), set[int](), []
    positions: dict[Hashable, int] = {}
    for part in _join_eager_neighbours(parts):
        its_job, inputs, outputs = builder.job_of(part)
        key = (structure_of(its_job), part.runs_eagerly) if may_share else part
        if (position := positions.setdefault(key, len(jobs))) == len(jobs):
            jobs.append(its_job)
            eagerly.update([position] if part.runs_eagerly else [])
        lines.append(f"[{_names(outputs)}] = parts[{position}]({_names(inputs)})")
        lines += [f"del {_names(spent)}"] if (spent := builder.last_used_in(part, inputs)) else []
    results = job.module.graph.output_node().args[0]
    body = "".join(f"    {line}\n" for line in [*lines, f"return [{_names(results)}]"])
    return _Plan(jobs, eagerly, f"def run({_names(placeholders(job.module.graph))}):\n{body}")


def _names(nodes: Any) -> str:
    return ", ".join(f"_{node.name}" for node in nodes)


def _has_several_differentiable_results(job: Job) -> bool:
    """Whether more than one of the results and the mutated inputs may have a history."""
    graph = job.module.graph
    writes_with_grad = bool(job.written) and any(node.meta.get("gives_input_a_history") for node in graph.nodes)
    results = sum(map(ends_with_history, graph.output_node().all_input_nodes))
    return results + (len(job.written) if writes_with_grad else 0) > 1


def _is_negated_result(node: Node) -> bool:
    """Whether `node` is a result with the neg bit, like `z.conj().imag`. Eager gives a view, and Inductor a copy."""
    return is_tensor(node) and value_of(node).is_neg and any(user.op == "output" for user in node.users)


def _cut(graph: Graph, flow: GradientFlow, marks: _Marks) -> list[Part]:
    """Cuts the graph at the marks, and wherever gradients start to come from other results.

    A node with no gradient stays in the current part. A node whose own autograd steps get gradients from different
    results runs eagerly, on its own.
    """
    parts: list[Part] = []
    current: Any = None
    for position, node in enumerate(graph.nodes):
        if node.op in ("placeholder", "output"):
            continue
        sources = flow.sources.get(node, set())
        is_alone = len(sources) > 1 or _is_negated_result(node) or node in marks.eager
        starts = not parts or is_alone or node in marks.starts or (parts[-1].runs_eagerly and not picks_item(node))
        if starts or current and sources - current:
            parts.append(Part(position, runs_eagerly=is_alone))
            current = None
        parts[-1].nodes.append(node)
        current = sources or current
    for span in () if flow.is_used_up else flow.backward_spans:
        crossed = [part for part in parts if part.start < span.stop and span.start < part.span.stop]
        for part in crossed if len(crossed) > 1 else ():
            part.runs_eagerly = True
    return parts


def _is_worth_compiling(part: Part) -> bool:
    computes = (node for node in part.nodes if node.target is not operator.getitem)
    computes = (node for node in computes if not node.meta.get("is_alias") or operation(node)[1])
    return sum(any(True for _ in tensors_in(value_of(node))) for node in computes) >= _FEWEST_OPERATORS


def _can_compile(part: Part, flow: GradientFlow) -> bool:
    inputs, outputs = part.inputs(), part.outputs()
    if not all(map(_is_plain_input, map(value_of, inputs))):
        return False
    if any(isinstance(value_of(node), (list, tuple)) and not is_tensor(node) for node in outputs):
        return False
    if any(is_tensor(node) and value_of(node).requires_grad and value_of(node).is_leaf for node in outputs):
        return False  # A compiled graph can't make a leaf.
    memories = Counter(storage_id(flow.fakes[node]) for node in (*inputs, *outputs) if is_tensor(node))
    returned = {storage_id(flow.fakes[node]) for node in outputs if is_tensor(node)}
    # Compiled code doesn't know that two of its tensors share memory. That shows if it writes, or returns, one of them.
    spans = {memory: range(part.start, sys.maxsize) if memory in returned else part.span for memory in memories}
    return not any(count > 1 and flow.is_written(memory, spans[memory]) for memory, count in memories.items())


def _is_plain_input(value: Any) -> bool:
    """Whether a job can take `value` as an input. It can't take one with a size that depends on data."""
    if isinstance(value, (torch.SymInt, int)):
        return not free_unbacked_symbols(value)
    if hasattr(value, "stride"):
        return not (value.is_conj or value.is_neg or free_unbacked_symbols([*value.shape, *value.stride, value.offset]))
    return isinstance(value, torch.SymFloat)


def _join_eager_neighbours(parts: list[Part]) -> list[Part]:
    joined = []
    for runs_eagerly, group in itertools.groupby(parts, lambda part: part.runs_eagerly):
        run = list(group)
        joined += [Part(run[0].start, [node for part in run for node in part.nodes], True)] if runs_eagerly else run
    return joined
