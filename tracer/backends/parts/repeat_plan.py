"""Plans the parts of a graph that has repeats, so that each repeated block is compiled once."""

from __future__ import annotations

import dataclasses
import itertools
import math

from torch.fx import GraphModule, Node

from tracer.backends.job import Job
from tracer.backends.parts.cutting import (
    Marks,
    Plan,
    can_compile,
    cut,
    is_worth_compiling,
    plan_calls,
)
from tracer.backends.parts.gradient_flow import find_gradient_flow
from tracer.backends.parts.inner_backward import can_cut_before_backward, lay_out_gradients
from tracer.backends.parts.jobs import JobBuilder
from tracer.backends.parts.repeats import FEWEST_NODES_SAVED, computing_nodes, find_cuts
from tracer.backends.parts.views import hoist_indexed_views, sink_returned_views, views_can_move
from tracer.backends.passes.editing import operation
from tracer.ir.graph import (
    backward_passes,
    copy_module,
    facts_of_module,
    is_tensor,
    value_of,
)

_LARGE_WEIGHT = 1 << 20
_MOST_OPERANDS = 64
"""Inductor makes a kernel for each operand of a `stack` or a `cat`, such as the one that gathers a loop's results."""


def plan_for_repeats(job: Job) -> Plan | None:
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
    parts = cut(job.module.graph, flow, marks)
    for part in parts:
        is_head = any(map(_is_large_product, part.nodes)) and can_compile(part, flow)
        part.runs_eagerly = part.runs_eagerly or not (is_worth_compiling(part) or is_head)
        if not part.runs_eagerly and not can_compile(part, flow):
            return None
    plan = plan_calls(job, parts, JobBuilder(job, flow, levels_inputs=True), may_share=True)
    left = sum(len(computing_nodes(each.module)) for at, each in enumerate(plan.jobs) if at not in plan.eager)
    whole = sum(len(part.nodes) for part in parts if not part.runs_eagerly)
    return plan if _saves_enough(whole, left) else None


def _is_large_product(node: Node) -> bool:
    """Whether the node is worth compiling on its own, as a language model's head is, for the choice of its kernel."""
    if operation(node)[0] not in ("linear", "matmul", "mm", "addmm") or not is_tensor(node):
        return False
    operands = (value_of(each) for each in node.all_input_nodes if is_tensor(each))
    return any(meta.is_static and math.prod(meta.shape) >= _LARGE_WEIGHT for meta in operands)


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


def _mark(module: GraphModule, cuts: list[int]) -> Marks:
    """Moves views out of the way of the cuts, and says where the parts start then."""
    nodes = computing_nodes(module)
    starts, eagerly = set[Node](), {node for node in nodes if len(node.all_input_nodes) > _MOST_OPERANDS}
    for start, stop in itertools.pairwise([0, *cuts, len(nodes)]):
        part = nodes[start:stop]
        eagerly.update(hoist_indexed_views(part))
        eagerly.update(sink_returned_views(part) if part else ())
        starts.update(part[:1])
    return Marks(starts, eagerly.union(lay_out_gradients(module.graph)))
