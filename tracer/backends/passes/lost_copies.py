"""Keeps the copies that Inductor would drop as doing nothing, where the program can tell."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from tracer.backends.passes.editing import replace_later_uses

aten = torch.ops.aten
_FENCE = "tracer_fence"


def fence_results(graph: Graph) -> None:
    """Inductor folds `zeros_like(x) + x` into `x` itself, so a new momentum buffer would be the gradient's memory.

    Each result with memory of its own gets a node behind it that changes nothing and that the folding leaves alone.
    """
    for base in dict.fromkeys(map(_base, graph.output_node().all_input_nodes)):
        value = base.meta.get("val")
        if base.op != "call_function" or base.is_impure(impure_random=False) or not isinstance(value, torch.Tensor):
            continue
        if value.layout == torch.strided and not (value.is_floating_point() and value.dtype.itemsize == 1):
            with graph.inserting_after(base):
                fence = _like(base, aten.mul.Scalar, True if value.dtype == torch.bool else 1)
            fence.meta[_FENCE] = True
            replace_later_uses(base, fence)


def keep_results_apart(graph: Graph) -> None:
    """Takes the fences down again, leaving a copy where the memory behind one now belongs to something else."""
    fences = [node for node in graph.find_nodes(op="call_function", target=aten.mul.Scalar) if _FENCE in node.meta]
    taken = {_base(result) for result in graph.output_node().all_input_nodes}
    for fence in fences:
        del fence.meta[_FENCE]
        base = _base(source := fence.args[0])
        if base.op != "call_function" or base in taken:
            fence.target, fence.args = aten.clone.default, (source,)
        else:
            fence.replace_all_uses_with(source)
            graph.erase_node(fence)
            taken.add(base)


def read_before_writing(graph: Graph) -> None:
    """In `t = x.clone(); x.copy_(y); y.copy_(t)` Inductor drops the clone, and so reads `x` when it is too late."""
    first_writes: dict[Node, Node] = {}
    for write in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, source = write.args[:2]
        if isinstance(source, Node) and (overwritten := first_writes.get(_base(source))):
            with graph.inserting_before(overwritten):
                write.update_arg(1, _like(_views_again(source), aten.clone.default))
        first_writes.setdefault(_base(target), write)


def _like(node: Node, target: Any, *args: Any) -> Node:
    """A call of `target` on `node` that gives a new tensor of the same kind."""
    value: Any = node.meta["val"]
    made = node.graph.call_function(target, (node, *args))
    with value.fake_mode:
        made.meta["val"] = torch.empty_like(value)
    return made


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    return isinstance(node.target, torch._ops.OpOverload) and (
        node.target.is_view or node.target is aten._unsafe_view.default
    )


def _base(node: Any) -> Node:
    while _is_view(node):
        node = node.args[0]
    return node


def _views_again(node: Any) -> Node:
    """`node`, made from its base at the insertion point."""
    if not _is_view(node):
        return node
    return node.graph.node_copy(node, lambda source: _views_again(source) if source is node.args[0] else source)
