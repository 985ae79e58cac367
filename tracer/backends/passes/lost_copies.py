"""Keeps the copies that Inductor would drop as doing nothing, where the program can tell."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from tracer.backends.passes.editing import operation, replace_later_uses
from tracer.torch_compat.aten_graphs import base_of, is_view

aten = torch.ops.aten
_FENCE = "tracer_fence"


def fence_results(graph: Graph) -> None:
    """Inductor folds `zeros_like(x) + x` into `x` itself, so a new momentum buffer would be the gradient's memory.

    Each result with memory of its own gets a node behind it that changes nothing and that the folding leaves alone.
    """
    inputs_to_be = _written_back(graph)
    for base in dict.fromkeys(map(base_of, graph.output_node().all_input_nodes)):
        value = base.meta.get("val")
        if base.op != "call_function" or base in inputs_to_be or base.is_impure(impure_random=False):
            continue
        if not isinstance(value, torch.Tensor):
            continue
        if value.layout == torch.strided and not (value.is_floating_point() and value.dtype.itemsize == 1):
            with graph.inserting_after(base):
                fence = _like(base, aten.mul.Scalar, True if value.dtype == torch.bool else 1)
            fence.meta[_FENCE] = True
            replace_later_uses(base, fence)


def keep_results_apart(graph: Graph) -> None:
    """Takes the fences down again, leaving a copy where the memory behind one now belongs to something else."""
    fences = [node for node in graph.find_nodes(op="call_function", target=aten.mul.Scalar) if _FENCE in node.meta]
    taken = {base_of(result) for result in graph.output_node().all_input_nodes}
    inputs_to_be = _written_back(graph)
    for fence in fences:
        del fence.meta[_FENCE]
        base = base_of(source := fence.args[0])
        if base in inputs_to_be or fence in inputs_to_be:
            continue  # Inductor would drop a clone too, and then work in the input's memory.
        if base.op != "call_function" or base in taken:
            fence.target, fence.args = aten.clone.default, (source,)
        else:
            fence.replace_all_uses_with(source)
            graph.erase_node(fence)
            taken.add(base)


def _written_back(graph: Graph) -> set[Node]:
    """The new values of inputs."""
    writes = graph.find_nodes(op="call_function", target=aten.copy_.default)
    return {base_of(write.args[1]) for write in writes if isinstance(write.args[1], Node)}


def read_before_writing(graph: Graph) -> None:
    """In `t = x.clone(); x.copy_(y); y.copy_(t)` Inductor drops the clone, and so reads `x` when it is too late."""
    first_writes: dict[Node, Node] = {}
    for write in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, source = write.args[:2]
        if isinstance(source, Node) and (overwritten := first_writes.get(base_of(source))):
            with graph.inserting_before(overwritten):
                write.update_arg(1, _like(_views_again(source), aten.clone.default))
        first_writes.setdefault(base_of(target), write)


def scatter_from_copies(graph: Graph) -> None:
    """In `x[order] = x.clone()` Inductor drops the clone, and then scatters in place."""
    for node in filter(_is_scatter, graph.nodes):
        target, *operands = node.args
        with graph.inserting_before(node):
            node.args = (target, *map_arg(operands, functools.partial(_apart_from, base_of(target))))


def scatter_into_copies(graph: Graph) -> None:
    """In `y = x.clone(); y[0] = 0; x += 1` Inductor drops the clone, and takes `x` for scratch space."""
    for write in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, source = write.args[:2]
        on_the_way = set()
        while isinstance(source, Node) and (is_view(source) or _is_scatter(source)):
            on_the_way.add(source)
            source = source.args[0]
        for node in [user for user in target.users if _is_scatter(user) and user.args[0] is target]:
            if node not in on_the_way:
                with graph.inserting_before(node):
                    node.update_arg(0, _like(target, aten.clone.default))


def _is_scatter(node: Node) -> bool:
    """Whether it gives its first operand with some elements replaced, which Inductor likes to do in place."""
    name = operation(node)[0]
    return "scatter" in name or "index_put" in name


def _apart_from(base: Node, operand: Node) -> Node:
    return _like(operand, aten.clone.default) if base_of(operand) is base else operand


def _like(node: Node, target: Any, *args: Any) -> Node:
    """A call of `target` on `node` that gives a new tensor of the same kind."""
    value: Any = node.meta["val"]
    made = node.graph.call_function(target, (node, *args))
    with value.fake_mode:
        made.meta["val"] = torch.empty_like(value)
    return made


def _views_again(node: Any) -> Node:
    """`node`, made from its base at the insertion point."""
    if not is_view(node):
        return node
    return node.graph.node_copy(node, lambda source: _views_again(source) if source is node.args[0] else source)
