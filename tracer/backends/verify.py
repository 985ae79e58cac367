"""`verify=True`: checks the first runs of a compiled graph against the graph itself, on copies of the inputs."""

from __future__ import annotations

import bisect
import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from tracer.backends.calling import Run
from tracer.backends.comparison import difference
from tracer.backends.graphs import is_tensor, value_of
from tracer.backends.job import CompiledGraph, Job
from tracer.backends.script import node_code, save_script, users_line
from tracer.errors import VerificationError
from tracer.torch_compat.distributed import is_exchange

CHECKED_RUNS = 3
_MODE_SWITCHES = (torch._C._set_grad_enabled, torch.set_autocast_enabled, torch.set_autocast_dtype)


def verified(compiled: CompiledGraph, job: Job, compile_job: Callable[[Job], CompiledGraph]) -> CompiledGraph:
    """A mismatch is raised before the real inputs are touched. There is no `save`, which would skip the checks."""
    if any(is_exchange(node.target) for node in job.module.graph.nodes):
        return compiled  # The other ranks don't expect the collectives of an extra run.
    job = dataclasses.replace(job, inputs=())
    remaining = CHECKED_RUNS

    def run(*inputs: Any) -> Sequence[Any]:
        nonlocal remaining
        if remaining > 0:
            if found := difference(job.module, compiled.run, inputs):
                raise VerificationError(_explain(found, dataclasses.replace(job, inputs=inputs), compile_job))
            remaining -= 1
        return compiled.run(*inputs)

    return CompiledGraph(run, compiled.code)


def _explain(found: str, job: Job, compile_job: Callable[[Job], CompiledGraph]) -> str:
    lines = [f"The compiled graph differs from the graph that was traced: {found}."]
    if (node := _first_wrong_operator(job, compile_job)) is not None:
        lines.append(f"The first operator that differs is `{node.name} = {node_code(node)}`")
        if line := users_line(node):
            lines.append(f"  from {line}")
    try:
        lines.append(f"The graph is saved as a script: {save_script(job.module, job.inputs)}")
    except OSError as error:
        lines.append(f"The graph could not be saved as a script: {error}")
    return "\n".join(lines)


def _first_wrong_operator(job: Job, compile_job: Callable[[Job], CompiledGraph]) -> Node | None:
    """Bisects on how much of the graph is compiled. Returning every intermediate would undo the fusions at fault."""
    operators = [
        node for node in job.module.graph.nodes if node.op.startswith("call") and node.target not in _MODE_SWITCHES
    ]

    def is_wrong(last: Node) -> bool:
        module = _up_to(job.module, last)
        try:
            run: Run = compile_job(dataclasses.replace(job, module=_up_to(job.module, last))).run
            return bool(difference(module, run, job.inputs))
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
        if position < end or node.op == "placeholder" or node.target in _MODE_SWITCHES:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    differentiates = any(node.target is torch.autograd.grad for node in nodes)
    results = []
    for node in nodes[:end]:
        if node.op.startswith("call") and (node is last or any(user not in copies for user in node.users)):
            for result in _flattened(copies[node]):
                detach = differentiates and is_tensor(result)
                results.append(graph.call_function(torch.detach, (result,)) if detach else result)
    graph.output(tuple(results))
    return GraphModule(module, graph)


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
