"""Keeps Inductor from shortcuts that change results."""

from __future__ import annotations

import torch
from torch.fx import Graph

from tracer.backends.graphs import is_tensor, value_of
from tracer.backends.passes.editing import operation

aten = torch.ops.aten


def keep_products_with_zero(graph: Graph) -> None:
    """Inductor folds `x * 0` into zeros, which loses NaN. It leaves `x * 0.0` alone."""
    for node in graph.nodes:
        if operation(node)[0] in ("mul", "rmul") and is_tensor(node) and value_of(node).dtype.is_floating_point:
            node.args = tuple(0.0 if type(factor) is int and factor == 0 else factor for factor in node.args)


def drop_unread_addends(graph: Graph) -> None:
    """`addmm(x, a, b, beta=0)` ignores `x`, which is often `torch.empty`. Inductor may compute `0 * x`."""
    for node in graph.nodes:
        name, in_place = operation(node)
        if name in ("addmm", "addmv", "baddbmm", "addbmm") and not in_place and node.kwargs.get("beta") == 0:
            if node.args and not (addend := value_of(node.args[0])).requires_grad:
                with graph.inserting_before(node):
                    zeros = graph.call_function(torch.zeros_like, node.args[:1])
                zeros.meta["value"] = addend
                node.update_arg(0, zeros)


def keep_running_sums(graph: Graph) -> None:
    """Inductor's rule for `full(...).cumsum(...)` ignores `dtype=`, and gives a tensor whose rows share memory."""
    for node in graph.find_nodes(op="call_function", target=aten.cumsum.default):
        source = node.args[0]
        if source.target is aten.full.default and not source.kwargs.get("pin_memory"):
            source.update_kwarg("pin_memory", None)  # It means the same, but the rule asks for False.


def keep_floor_division(graph: Graph) -> None:
    """Inductor rounds the quotient before it takes the floor, so `1.0 // 0.1` would be 10. Torch's kernel gives 9."""
    for node in graph.find_nodes(op="call_function", target=aten.div.Tensor_mode):
        if node.kwargs.get("rounding_mode") == "floor" and node.meta["val"].is_floating_point():
            node.meta["should_fallback"] = True
