"""Bounds what Inductor inlines, which would otherwise take it exponential time in a recurrence.

Inductor defines a pointwise value by a function that calls those of its operands. It limits the number of distinct
operations in such a function, but walks a shared operand once for each path to it, and does so many times over.
"""

from __future__ import annotations

import torch
from torch.fx import Graph, Node, map_arg

from tracer.backends.aot.aten_graphs import is_view

_MOST_STEPS = 32


def store_values_on_many_paths(graph: Graph) -> None:
    """Gives a shared value a buffer once it takes too many steps to walk. Fusion usually removes the buffer again."""
    steps: dict[Node, int] = {}
    for node in graph.nodes:
        if not is_view(node) and torch.Tag.pointwise not in getattr(node.target, "tags", ()):
            continue
        operands: list[Node] = []
        map_arg((node.args, node.kwargs), operands.append)
        steps[node] = 1 + sum(steps.get(each, 0) for each in operands)
        is_shared = len(node.users) > 1 or any(user.args.count(node) > 1 for user in node.users)
        if steps[node] > _MOST_STEPS and is_shared and not is_view(node):
            node.meta["inductor_realize_to_strides"] = True
            steps[node] = 0
