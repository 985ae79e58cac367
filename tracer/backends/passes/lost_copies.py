"""Keeps the copies that Inductor would drop as doing nothing, where the program can tell."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from tracer.backends.passes.editing import replace_later_uses

aten = torch.ops.aten
_WITH_IDENTITY = (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor)
_FILLS = (aten.full.default, aten.full_like.default, aten.scalar_tensor.default)
_KEEP_UNIFORM = (aten.lift_fresh_copy.default, aten.cat.default, aten.copy.default, aten.index.Tensor)


def keep_results_new(graph: Graph) -> None:
    """Inductor turns `zeros_like(x) + x` into `x` itself, so a new momentum buffer would be the gradient's memory."""
    uniform: set[Node] = set()
    for node in list(graph.nodes):
        if _may_be_uniform(node, uniform):
            uniform.add(node)
        elif node.target in _WITH_IDENTITY and not uniform.isdisjoint(node.all_input_nodes):
            with graph.inserting_after(node):
                copy = _lasting_copy(node)
            replace_later_uses(node, copy)


def read_before_writing(graph: Graph) -> None:
    """In `t = x.clone(); x.copy_(y); y.copy_(t)` Inductor drops the clone, and so reads `x` when it is too late."""
    first_writes: dict[Node, Node] = {}
    for write in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, source = write.args[:2]
        if isinstance(source, Node) and (overwritten := first_writes.get(_base(source))):
            with graph.inserting_before(overwritten):
                write.update_arg(1, _lasting_copy(_views_again(source)))
        first_writes.setdefault(_base(target), write)


def _may_be_uniform(node: Node, uniform: set[Node]) -> bool:
    """Whether Inductor might find that all elements of `node` have one known value."""
    target = node.target
    if node.op == "get_attr" or target in _FILLS:
        return True
    if target in (aten.mul.Tensor, aten.mul.Scalar) and any(type(x) is int and x == 0 for x in node.args):
        return True
    is_elementwise = isinstance(target, torch._ops.OpOverload) and (
        torch.Tag.pointwise in target.tags or target.namespace == "prims" or target in _KEEP_UNIFORM
    )
    tensors = [source for source in node.all_input_nodes if isinstance(source.meta.get("val"), (torch.Tensor, list))]
    return (is_elementwise or _is_view(node)) and bool(tensors) and uniform.issuperset(tensors)


def _lasting_copy(node: Node) -> Node:
    """Inductor keeps a product with a Python number, and fuses it away."""
    value: Any = node.meta["val"]
    copy = node.graph.call_function(aten.mul.Tensor, (node, True if value.dtype == torch.bool else 1))
    with value.fake_mode:
        copy.meta["val"] = torch.empty_like(value)
    return copy


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    return isinstance(node.target, torch._ops.OpOverload) and node.target.is_view


def _base(node: Any) -> Node:
    while _is_view(node):
        node = node.args[0]
    return node


def _views_again(node: Any) -> Node:
    """`node`, made from its base at the insertion point."""
    if not _is_view(node):
        return node
    return node.graph.node_copy(node, lambda source: _views_again(source) if source is node.args[0] else source)
