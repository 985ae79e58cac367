"""Compiles a graph with several differentiable results in parts, so that autograd sees what it would in eager mode.

To autograd, a compiled graph is one node. A gradient or a hook on one result would miss the paths that lead on to
another, and a result that isn't differentiated would get a gradient of zeros, which `0 * inf` turns into NaN.

So a part is a run of nodes whose gradients come from the same results. Its backward then runs just when eager's would,
and nothing in it is idle. Equal parts, as the layers of a model that returns its hidden states are, compile once.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from tracer.backends import eager
from tracer.backends.aot.gradient_flow import GradientFlow, find_gradient_flow
from tracer.backends.artifacts import dump_chain
from tracer.backends.calling import chain
from tracer.backends.job import CompiledGraph, Job
from tracer.ir.aliasing import storage_id
from tracer.ir.graph import ends_with_history, is_tensor, make_graph_module, placeholders, tensors_in, value_of

_FEWEST_OPERATORS = 3
"""A compiled node costs as much to call and to differentiate as a few eager operators do."""


@dataclass(eq=False)
class _Part:
    """A run of consecutive nodes that is compiled, or run eagerly, as a graph of its own."""

    start: int
    """The position of its first node in the graph."""
    nodes: list[Node] = field(default_factory=list)
    runs_eagerly: bool = False

    @property
    def span(self) -> range:
        return range(self.start, self.start + len(self.nodes))

    def inputs(self) -> list[Node]:
        own = set(self.nodes)
        return list(dict.fromkeys(each for node in self.nodes for each in node.all_input_nodes if each not in own))

    def outputs(self) -> list[Node]:
        own = set(self.nodes)
        return [node for node in self.nodes if not own.issuperset(node.users)]


def compile_in_parts(job: Job, compile_job: Callable[[Job], CompiledGraph], may_share: bool) -> CompiledGraph:
    """Compiles `job` whole or, if needed, in parts. With `may_share`, equal parts use one compiled graph."""
    if not _has_several_differentiable_results(job) and not any(map(_is_negated_result, job.module.graph.nodes)):
        return compile_job(job)
    flow = find_gradient_flow(job)
    parts = _cut(job.module.graph, flow)
    if len(parts) == 1 and not parts[0].runs_eagerly:
        return compile_job(job)
    for part in parts:
        part.runs_eagerly = part.runs_eagerly or not _can_compile(part, flow)
    graphs: list[CompiledGraph] = []
    shared: dict[Hashable, CompiledGraph] = {}
    lines = []
    builder = _JobBuilder(job, flow)
    for part in _join_eager_neighbours(parts):
        its_job, inputs, outputs = builder.job_of(part)
        key = _structure_of(its_job) if may_share and not part.runs_eagerly else part
        if key not in shared:
            shared[key] = eager.uncompiled(its_job, storable=True) if part.runs_eagerly else compile_job(its_job)
        lines.append(f"[{_names(outputs)}] = parts[{len(graphs)}]({_names(inputs)})")
        lines += [f"del {_names(spent)}"] if (spent := builder.last_used_in(part, inputs)) else []
        graphs.append(shared[key])
    results = job.module.graph.output_node().args[0]
    body = "".join(f"    {line}\n" for line in [*lines, f"return [{_names(results)}]"])
    source = f"def run({_names(placeholders(job.module.graph))}):\n{body}"

    def save() -> bytes:
        return dump_chain(source, list(map(functools.cache(lambda dump: dump()), (each.save for each in graphs))))

    return CompiledGraph(
        chain(source, [each.run for each in graphs]),
        lambda: "\n\n".join(filter(None, (source, *(each.code() for each in shared.values())))),
        save if all(each.save for each in graphs) else None,
        has_eager_draws=all(each.has_eager_draws for each in graphs),
    )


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


def _cut(graph: Graph, flow: GradientFlow) -> list[_Part]:
    """Cuts the graph wherever gradients start to come from other results.

    A node with no gradient stays in the current part. A node whose own autograd steps get gradients from different
    results runs eagerly, on its own.
    """
    parts: list[_Part] = []
    current: Any = None
    for position, node in enumerate(graph.nodes):
        if node.op in ("placeholder", "output"):
            continue
        sources = flow.sources.get(node, set())
        is_alone = len(sources) > 1 or _is_negated_result(node)
        picks_item = node.target is operator.getitem and not is_tensor(node.args[0])
        if not parts or is_alone or (parts[-1].runs_eagerly and not picks_item) or current and sources - current:
            parts.append(_Part(position, runs_eagerly=is_alone))
            current = None
        parts[-1].nodes.append(node)
        current = sources or current
    for span in flow.backward_spans:
        crossed = [part for part in parts if part.start < span.stop and span.start < part.span.stop]
        for part in crossed if len(crossed) > 1 else ():
            part.runs_eagerly = True
    return parts


def _can_compile(part: _Part, flow: GradientFlow) -> bool:
    computes = (node for node in part.nodes if not node.meta.get("is_alias") and node.target is not operator.getitem)
    if sum(any(True for _ in tensors_in(value_of(node))) for node in computes) < _FEWEST_OPERATORS:
        return False
    inputs, outputs = part.inputs(), part.outputs()
    if not all(map(_is_plain_input, map(value_of, inputs))):
        return False
    if any(isinstance(value_of(node), (list, tuple)) and not is_tensor(node) for node in outputs):
        return False
    if any(is_tensor(node) and value_of(node).requires_grad and value_of(node).is_leaf for node in outputs):
        return False  # A compiled graph can't make a leaf.
    memories = Counter(storage_id(flow.fakes[node]) for node in (*inputs, *outputs) if is_tensor(node))
    return not any(count > 1 and flow.writes.get(memory, [-1])[-1] >= part.start for memory, count in memories.items())


def _is_plain_input(value: Any) -> bool:
    """Whether a job can take `value` as an input. It can't take one with a size that depends on data."""
    if isinstance(value, (torch.SymInt, int)):
        return not free_unbacked_symbols(value)
    if hasattr(value, "stride"):
        return not (value.is_conj or value.is_neg or free_unbacked_symbols([*value.shape, *value.stride, value.offset]))
    return isinstance(value, torch.SymFloat)


def _join_eager_neighbours(parts: list[_Part]) -> list[_Part]:
    joined = []
    for runs_eagerly, group in itertools.groupby(parts, lambda part: part.runs_eagerly):
        run = list(group)
        joined += [_Part(run[0].start, [node for part in run for node in part.nodes], True)] if runs_eagerly else run
    return joined


class _JobBuilder:
    """Makes the job of each part, in their order. Like the whole, each leaves torch's modes as it has found them."""

    def __init__(self, job: Job, flow: GradientFlow) -> None:
        self._job, self._flow = job, flow
        nodes = list(job.module.graph.nodes)
        self._positions = {node: position for position, node in enumerate(nodes)}
        self._symbols = [node for node in placeholders(job.module.graph) if isinstance(value_of(node), torch.SymInt)]
        self._static = {placeholders(job.module.graph)[position] for position in job.static}
        self._resets = {_switch_of(node): node for node in nodes if node.meta.get("sets_mode")}
        self._switched: dict[Hashable, Node] = {}

    def job_of(self, part: _Part) -> tuple[Job, list[Node], list[Node]]:
        """Returns the part's job, and the nodes of the whole graph that are its inputs and its results."""
        inputs = list(dict.fromkeys([*([] if part.runs_eagerly else self._symbols), *part.inputs()]))
        outputs, graph, flow = part.outputs(), Graph(), self._flow
        copies = {node: self._placeholder(graph, node, part) for node in inputs}
        for node in (*self._switched.values(), *part.nodes):
            copies[node] = graph.node_copy(node, copies.__getitem__)
            if node.meta.get("sets_mode"):
                self._switched[_switch_of(node)] = node
        for flag, node in list(self._switched.items()):
            if node.args == self._resets[flag].args:
                del self._switched[flag]
            else:
                graph.node_copy(self._resets[flag])
        for node in outputs:
            if is_tensor(node):
                copies[node].meta["value"] = self._meta_at(node, part.span.stop)
            if node in flow.unreached and not part.runs_eagerly:
                copies[node] = graph.call_method("detach", (copies[node],))
                copies[node].meta["value"] = value_of(node)._replace(requires_grad=False, is_leaf=True)
        graph.output(tuple(copies[node] for node in outputs)).meta["value"] = None
        fakes = [flow.fakes[node] for node in inputs]
        written = frozenset(at for at, fake in enumerate(fakes) if self._is_written(fake, part))
        static = frozenset(at for at, node in enumerate(inputs) if node in self._static)
        return (
            Job(make_graph_module(self._job.module, graph), fakes, self._job.shape_env, written, static),
            inputs,
            outputs,
        )

    def last_used_in(self, part: _Part, inputs: list[Node]) -> list[Node]:
        later = part.span.stop
        is_spent = (
            node.op != "placeholder" and all(self._positions[user] < later for user in node.users) for node in inputs
        )
        return list(itertools.compress(inputs, is_spent))

    def _placeholder(self, graph: Graph, node: Node, part: _Part) -> Node:
        placeholder = graph.placeholder(node.name)
        placeholder.target = placeholder.name
        placeholder.meta["value"] = self._meta_at(node, part.start) if is_tensor(node) else value_of(node)
        fake = self._flow.fakes[node]
        if isinstance(fake, Tensor) and self._flow.writes.get(storage_id(fake), [-1])[-1] >= part.span.stop:
            placeholder.meta["is_written_later"] = True
        return placeholder

    def _meta_at(self, node: Node, position: int) -> Any:
        gains = self._flow.gains_history.get(node, position) < position
        return value_of(node)._replace(requires_grad=True, is_leaf=False) if gains else value_of(node)

    def _is_written(self, fake: Any, part: _Part) -> bool:
        writes = self._flow.writes.get(storage_id(fake), []) if isinstance(fake, Tensor) else []
        return bisect.bisect_left(writes, part.start) < bisect.bisect_left(writes, part.span.stop)


def _switch_of(node: Node) -> Any:
    return node.target, node.args[:-1]


def _structure_of(job: Job) -> Hashable:
    """A key that is equal for jobs that differ only in names and source lines."""
    numbers = {node: f"%{number}" for number, node in enumerate(job.module.graph.nodes)}
    steps = []
    for node in job.module.graph.nodes:
        target = None if node.op == "placeholder" else node.target
        arguments = map_arg((node.args, node.kwargs), numbers.__getitem__)
        metas = tuple(tensors_in(value_of(node))) or str(tree_leaves(value_of(node)))
        steps.append(
            (node.op, target, repr(arguments), metas, "recompute" in node.meta, "is_written_later" in node.meta)
        )
    return tuple(steps), job.written
