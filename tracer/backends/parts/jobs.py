"""Makes a job of its own out of each part of a graph."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from tracer.backends.job import Job
from tracer.backends.parts.gradient_flow import GradientFlow
from tracer.ir.aliasing import storage_id
from tracer.ir.graph import is_tensor, make_graph_module, placeholders, value_of
from tracer.ir.recomputation import renumber_regions


@dataclass(eq=False)
class Part:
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


class JobBuilder:
    """Makes the job of each part, in their order. Like the whole, each leaves torch's modes as it has found them."""

    def __init__(self, job: Job, flow: GradientFlow, levels_inputs: bool) -> None:
        """With `levels_inputs`, an input's offset, and whether it is a leaf, tell parts apart only where they must."""
        self._job, self._flow, self._levels_inputs = job, flow, levels_inputs
        nodes = list(job.module.graph.nodes)
        self._last_uses = {each: position for position, node in enumerate(nodes) for each in node.all_input_nodes}
        self._symbols = [node for node in placeholders(job.module.graph) if isinstance(value_of(node), torch.SymInt)]
        self._static = {node for position, node in enumerate(placeholders(job.module.graph)) if position in job.static}
        self._resets = {_switch_of(node): node for node in nodes if node.meta.get("sets_mode")}
        self._switched: dict[Hashable, Node] = {}

    def job_of(self, part: Part) -> tuple[Job, list[Node], list[Node]]:
        """Returns the part's job, and the nodes of the whole graph that are its inputs and its results."""
        inputs = list(dict.fromkeys([*([] if part.runs_eagerly else self._symbols), *part.inputs()]))
        outputs, graph, flow = part.outputs(), Graph(), self._flow
        copies = {node: self._placeholder(graph, node, part) for node in inputs}
        for node in (*self._switched.values(), *part.nodes):
            copies[node] = graph.node_copy(node, copies.__getitem__)
            if node.meta.get("sets_mode"):
                self._switched[_switch_of(node)] = node
        renumber_regions(graph)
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
        module = make_graph_module(self._job.module, graph)
        return Job(module, fakes, self._job.shape_env, written, static, not flow.is_used_up), inputs, outputs

    def last_used_in(self, part: Part, inputs: list[Node]) -> list[Node]:
        return [node for node in inputs if node.op != "placeholder" and self._last_uses[node] < part.span.stop]

    def _placeholder(self, graph: Graph, node: Node, part: Part) -> Node:
        placeholder = graph.placeholder(node.name)
        placeholder.target = placeholder.name
        placeholder.meta["value"] = self._meta_at(node, part.start) if is_tensor(node) else value_of(node)
        fake, meta = self._flow.fakes[node], value_of(placeholder)
        if is_tensor(node) and self._levels_inputs:
            is_activation = meta.requires_grad and node not in self._static and not self._is_written(fake, part)
            placeholder.meta["value"] = meta._replace(offset=0, is_leaf=meta.is_leaf and not is_activation)
        if is_tensor(node) and node not in self._static:  # Marking all of these keeps the first part like the rest.
            placeholder.meta["is_unguarded"] = True
        if isinstance(fake, Tensor) and self._flow.writes.get(storage_id(fake), [-1])[-1] >= part.span.stop:
            placeholder.meta["is_written_later"] = True
        return placeholder

    def _meta_at(self, node: Node, position: int) -> Any:
        gains = self._flow.gains_history.get(node, position) < position
        return value_of(node)._replace(requires_grad=True, is_leaf=False) if gains else value_of(node)

    def _is_written(self, fake: Any, part: Part) -> bool:
        return isinstance(fake, Tensor) and self._flow.is_written(storage_id(fake), part.span)


def _switch_of(node: Node) -> Any:
    return node.target, node.args[:-1]
