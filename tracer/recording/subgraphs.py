"""Moves a run of nodes out of the graph, into a graph of their own.

A function that a higher-order operator takes is traced as any other, at the end of the main graph. Only then are its
nodes cut out. Whatever they use from before them is captured, and becomes an operand of the operator.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from tracer.ir.tensor_meta import TensorMeta
from tracer.recording.graph import GraphBuilder

BOXED_FLOAT = TensorMeta(torch.float64, torch.device("cpu"), (), (), 0, False)
"""Higher-order operators take tensors and ints, so a float that changes is passed as such a tensor."""


class Subgraph:
    """A subgraph under construction. `cut` moves its nodes out of the main graph, and `close` makes its module."""

    def __init__(self, builder: GraphBuilder, mode_changes: Any) -> None:
        """Starts a subgraph at the end of the main graph. It will be run with these changes of mode."""
        self._builder = builder
        self._outer_mode_changes, self._start = builder.mode_changes, builder.last_node()
        builder.set_modes(mode_changes)
        self._mode_changes, self._body_start = mode_changes, builder.last_node()
        self._graph = fx.Graph()
        self._parameters: list[fx.Node] = []
        self.captured: dict[fx.Node, fx.Node] = {}
        """Nodes of the main graph, and what stands for each in this one."""

    def parameter(self, meta: TensorMeta) -> fx.Node:
        return self._builder.add("placeholder", "parameter", (), None, meta)

    def cut(self, results: Sequence[fx.Node | None]) -> set[fx.Node]:
        """Moves the nodes since the start into the subgraph, and returns those that the main graph has lost."""
        builder = self._builder
        builder.set_modes(self._mode_changes)
        copies: dict[fx.Node, fx.Node] = {}

        def copy_of(node: fx.Node) -> fx.Node:
            if node not in copies:
                copies[node] = self.captured[node] = self._capture(node)
            return copies[node]

        for node in builder.nodes_after(self._body_start):
            copies[node] = self._graph.node_copy(node, copy_of)
            if node.op == "placeholder":
                copies[node].target = copies[node].name
                self._parameters.append(copies[node])
        self._graph.output(tuple(fx.map_arg(list(results), copy_of))).meta["value"] = None
        lost = builder.nodes_after(self._start)
        for node in reversed(lost):
            builder.erase(node)
        builder.mode_changes = self._outer_mode_changes
        return set(lost)

    def _capture(self, node: fx.Node) -> fx.Node:
        """Makes a stand-in for a node of the main graph. `close` replaces it with a real input."""
        stand_in = self._graph.create_node("placeholder", node.name, name=f"outer_{node.name}")
        stand_in.meta.update(node.meta)
        return stand_in

    def close(self, captured: Sequence[fx.Node]) -> fx.GraphModule:
        """Makes the module. `captured` may hold more than it needs, as when two branches share their operands."""
        graph = self._graph
        first = next(node for node in graph.nodes if node.op != "placeholder")
        for parameter in self._parameters:
            first.prepend(parameter)
        with graph.inserting_before(first):
            inputs = {node: _placeholder(graph, node) for node in captured}
            for node, stand_in in self.captured.items():
                stand_in.replace_all_uses_with(_unboxed(graph, inputs[node], node))
                graph.erase_node(stand_in)
        return fx.GraphModule(self._builder.submodules, graph)


def is_float(node: fx.Node) -> bool:
    return isinstance(node.meta["value"], torch.SymFloat)


def _placeholder(graph: fx.Graph, outer: fx.Node) -> fx.Node:
    node = graph.placeholder(outer.name)
    node.target = node.name
    node.meta["value"] = BOXED_FLOAT if is_float(outer) else outer.meta["value"]
    return node


def _unboxed(graph: fx.Graph, placeholder: fx.Node, outer: fx.Node) -> fx.Node:
    if not is_float(outer):
        return placeholder
    node = graph.call_method("item", (placeholder,))
    node.meta["value"] = outer.meta["value"]
    return node
