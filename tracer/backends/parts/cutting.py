"""Cuts a graph into parts, and plans the chain of calls that runs them."""

from __future__ import annotations

import itertools
import operator
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from tracer.backends.job import Job
from tracer.backends.parts.gradient_flow import GradientFlow
from tracer.backends.parts.jobs import JobBuilder, Part
from tracer.backends.parts.structure import structure_of
from tracer.backends.parts.views import picks_item
from tracer.backends.passes.editing import operation
from tracer.ir.aliasing import storage_id
from tracer.ir.graph import (
    is_tensor,
    placeholders,
    tensors_in,
    value_of,
)

_FEWEST_OPERATORS = 3
"""A compiled node costs as much to call and to differentiate as a few eager operators do."""


class Marks(NamedTuple):
    """The nodes that start a part, and those that run eagerly, for the sake of repeats."""

    starts: Collection[Node] = ()
    eager: Collection[Node] = ()


class Plan(NamedTuple):
    """The distinct jobs of a graph's parts, and the source of a function that calls them as `parts[position]`."""

    jobs: list[Job]
    eager: set[int]
    source: str
    calls: list[list[tuple[str, ...]]]
    """For each job, the names of the nodes in each part that it stands for."""


def plan_calls(job: Job, parts: list[Part], builder: JobBuilder, may_share: bool) -> Plan:
    jobs, eagerly, lines = list[Job](), set[int](), []
    positions: dict[Hashable, int] = {}
    calls = defaultdict[int, list[tuple[str, ...]]](list)
    for part in _join_eager_neighbours(parts):
        its_job, inputs, outputs = builder.job_of(part)
        key = (structure_of(its_job), part.runs_eagerly) if may_share else part
        if (position := positions.setdefault(key, len(jobs))) == len(jobs):
            jobs.append(its_job)
            eagerly.update([position] if part.runs_eagerly else [])
        calls[position].append(node_names(its_job))
        lines.append(f"[{_names(outputs)}] = parts[{position}]({_names(inputs)})")
        lines += [f"del {_names(spent)}"] if (spent := builder.last_used_in(part, inputs)) else []
    results = job.module.graph.output_node().args[0]
    body = "".join(f"    {line}\n" for line in [*lines, f"return [{_names(results)}]"])
    return Plan(jobs, eagerly, f"def run({_names(placeholders(job.module.graph))}):\n{body}", list(calls.values()))


def node_names(job: Job) -> tuple[str, ...]:
    return tuple(node.name for node in job.module.graph.nodes)


def _names(nodes: Any) -> str:
    return ", ".join(f"_{node.name}" for node in nodes)


def is_negated_result(node: Node) -> bool:
    """Whether `node` is a result with the neg bit, like `z.conj().imag`. Eager gives a view, and Inductor a copy."""
    return is_tensor(node) and value_of(node).is_neg and any(user.op == "output" for user in node.users)


def cut(graph: Graph, flow: GradientFlow, marks: Marks) -> list[Part]:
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
        is_alone = len(sources) > 1 or is_negated_result(node) or node in marks.eager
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


def is_worth_compiling(part: Part) -> bool:
    computes = (node for node in part.nodes if node.target is not operator.getitem)
    computes = (node for node in computes if not node.meta.get("is_alias") or operation(node)[1])
    return sum(any(True for _ in tensors_in(value_of(node))) for node in computes) >= _FEWEST_OPERATORS


def can_compile(part: Part, flow: GradientFlow) -> bool:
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
