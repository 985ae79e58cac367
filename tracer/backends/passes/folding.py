"""Keeps Inductor from two shortcuts that change results."""

from __future__ import annotations

import torch
from torch.fx import Graph

from tracer.backends.graphs import is_tensor, value_of
from tracer.backends.passes.editing import operation

aten = torch.ops.aten


def keep_products_with_zero(graph: Graph) -> None:
    """Inductor folds `x * 0` into zeros, which loses NaN. It leaves `x * 0.0` alone.

    This is for the user's products alone: the decomposition of `addmm(..., beta=0)` relies on the folding.
    """
    for node in graph.nodes:
        if operation(node)[0] in ("mul", "rmul") and is_tensor(node) and value_of(node).dtype.is_floating_point:
            node.args = tuple(0.0 if type(factor) is int and factor == 0 else factor for factor in node.args)


def keep_running_sums(graph: Graph) -> None:
    """Inductor's rule for `full(...).cumsum(...)` ignores `dtype=`, and gives a tensor whose rows share memory."""
    for node in graph.find_nodes(op="call_function", target=aten.cumsum.default):
        source = node.args[0]
        if source.target is aten.full.default and not source.kwargs.get("pin_memory"):
            source.update_kwarg("pin_memory", None)  # It means the same, but the rule asks for False.
