"""Workarounds that keep what AOTAutograd would lose when it functionalises writes into pure operators."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.fx import Graph, Node

from tracer.backends.passes.editing import operation, replace_later_uses
from tracer.backends.workarounds.table import Stage, workaround
from tracer.ir.graph import is_tensor, value_of
from tracer.ir.tensor_meta import TensorMeta

aten = torch.ops.aten


@workaround(Stage.TRACED, for_aot_eager=True)
def keep_written_layouts(graph: Graph) -> None:
    """After `x.t().tril_()` or `add(a, b, out=x)`, `x` would have the strides of the pure operator's result.

    Only `copy_` is sure to keep them, so the operator works on a clone that is then copied back.
    """
    for node in list(graph.nodes):
        if (written := _written_with_new_layout(node)) is None:
            continue
        with graph.inserting_before(node):
            clone = graph.call_function(torch.clone, (written,))
        with graph.inserting_after(node):
            copy = graph.call_method("copy_", (written, node))
        clone.meta["value"] = copy.meta["value"] = value_of(node)
        if "out" in node.kwargs:
            node.update_kwarg("out", clone)
        else:
            node.update_arg(0, clone)
        replace_later_uses(node, copy)


def _written_with_new_layout(node: Node) -> Node | None:
    name, in_place = operation(node)
    written = node.kwargs.get("out") or (node.args[0] if in_place and node.args else None)
    if not (name and isinstance(written, Node) and is_tensor(written) and is_tensor(node)):
        return None
    if "out" in node.kwargs:
        return None if "resizes" in node.meta else written
    return written if _may_change_layout(name) and _is_permuted(value_of(node)) else None


@functools.cache
def _may_change_layout(name: str) -> bool:
    """Whether the pure form of the operator may change the layout. Pointwise ones follow their first operand."""
    packet = getattr(aten, f"{name}_", None)
    if packet is None or name in ("copy", "fill", "fill_diagonal", "zero", "requires_grad", "detach"):
        return False
    tags = {tag for overload in packet.overloads() for tag in getattr(packet, overload).tags}
    return name == "masked_fill" or tags.isdisjoint({torch.Tag.pointwise, torch.Tag.inplace_view})


def _is_permuted(meta: TensorMeta) -> bool:
    """Whether the innermost dimension isn't the last. A symbolic stride is taken to be larger than a fixed one."""
    dimensions = zip(meta.shape, meta.stride, strict=True)
    steps = [step if type(step) is int else torch.inf for size, step in dimensions if size != 1]
    return steps != sorted(steps, reverse=True) or steps.count(torch.inf) > 1


@workaround(Stage.TRACED, for_aot_eager=True)
def fill_diagonals_through_views(graph: Graph) -> None:
    """`fill_diagonal_` writes through `as_strided`, and Inductor loses such a write to a view."""
    for node in list(graph.nodes):
        if operation(node) != ("fill_diagonal", True) or len(node.args) != 2 or node.kwargs:
            continue
        whole, value = node.args
        with graph.inserting_before(node):
            diagonal: Any = whole
            for _ in value_of(whole).shape[1:]:
                diagonal = graph.call_method("diagonal", (diagonal,))
            graph.call_method("fill_", (diagonal, value))
        node.replace_all_uses_with(whole)
        graph.erase_node(node)
