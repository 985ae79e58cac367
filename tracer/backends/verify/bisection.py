"""Finds the first operator of a graph at which compiled code goes wrong."""

from __future__ import annotations

import bisect
import dataclasses
import operator
from collections.abc import Callable

import torch
from torch.fx import Graph, GraphModule, Node

from tracer.backends.job import CompiledGraph, Job
from tracer.backends.verify.comparison import Comparison
from tracer.ir.graph import is_tensor, make_graph_module, value_of

_MODE_SWITCHES = (torch._C._set_grad_enabled, torch.set_autocast_enabled, torch.set_autocast_dtype)


def _switches_mode(node: Node) -> bool:
    return bool(node.meta.get("sets_mode")) or node.target in _MODE_SWITCHES


def first_wrong_operator(job: Job, compile_job: Callable[[Job], CompiledGraph]) -> Node | None:
    """Bisects on how much of the graph is compiled. Returning every intermediate would undo the fusions at fault."""
    operators = [node for node in job.module.graph.nodes if node.op.startswith("call") and not _switches_mode(node)]

    def is_wrong(last: Node) -> bool:
        part = dataclasses.replace(job, module=_up_to(job.module, last))
        try:
            compiled = compile_job(part)
            return Comparison(part).difference(compiled.run, compiled.has_eager_draws) is not None
        except Exception:
            return False  # A part that the backend refuses says nothing about the fault that we look for.

    index = bisect.bisect_left(operators, True, key=is_wrong)
    if index == len(operators):
        return None
    node = operators[index]
    picks_item = node.target is operator.getitem and not is_tensor(node.args[0])
    return node.args[0] if picks_item else node


def _up_to(module: GraphModule, last: Node) -> GraphModule:
    """The graph as far as `last`. It returns all that the rest would use, and puts the modes back."""
    graph = Graph()
    copies: dict[Node, Node] = {}
    nodes = list(module.graph.nodes)
    end = nodes.index(last) + 1
    for position, node in enumerate(nodes):
        if position < end or node.op == "placeholder" or _switches_mode(node):
            copies[node] = graph.node_copy(node, copies.__getitem__)
    differentiates = any(node.target is torch.autograd.grad for node in nodes)
    results = []
    for node in nodes[:end]:
        if node.op.startswith("call") and (node is last or any(user not in copies for user in node.users)):
            for result in _flattened(copies[node]):
                detach = differentiates and is_tensor(result)
                results.append(graph.call_function(torch.detach, (result,)) if detach else result)
    graph.output(tuple(results))
    return make_graph_module(module, graph)


def _flattened(node: Node) -> list[Node]:
    value = value_of(node)
    if not isinstance(value, (tuple, list)) or is_tensor(node):
        return [] if value is None else [node]
    items = []
    for index, item in enumerate(value):
        picked = node.graph.call_function(operator.getitem, (node, index))
        picked.meta["value"] = item
        items += _flattened(picked)
    return items
