"""Bounds what Inductor inlines. It defines a pointwise value by a function that calls those of its operands."""

from __future__ import annotations

import torch
from torch.fx import Graph, Node, map_arg

from tracer.backends.aot.aten_graphs import is_view, name_of

_MOST_STEPS = 32
_SLOW = ("sqrt", "rsqrt", "reciprocal", "div", "pow")
_FEWEST_SPARED = 1 << 16
"""Another loop costs an allocation on each call, and time to compile."""


def store_values_on_many_paths(graph: Graph) -> None:
    """Gives a shared value a buffer once it takes too many steps to walk. Fusion usually removes the buffer again.

    Inductor walks a shared operand once for each path to it, which takes exponential time in a recurrence.
    """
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


def store_slow_factors(graph: Graph) -> None:
    """Gives a buffer to a slow value that is broadcast along an outer dimension, such as a batch norm's scale.

    The C++ compiler can't move it out of the innermost loop, so its root would be taken anew for each pixel.
    """
    slow: dict[Node, Node] = {}  # For each view of such a value, the value.
    for node in graph.nodes:
        value, operands = node.meta.get("val"), [each for each in node.all_input_nodes if each in slow]
        if not isinstance(value, torch.Tensor) or not value.is_cpu or value._has_symbolic_sizes_strides:
            continue
        if is_view(node) and operands:
            slow[node] = slow[operands[0]]
        elif torch.Tag.pointwise in getattr(node.target, "tags", ()):
            small = [slow[each] for each in operands if slow[each].meta["val"].numel() < value.numel()]
            for each in small:
                factor = each.meta["val"]
                if factor.dim() == 1 < factor.numel() < value.numel() - _FEWEST_SPARED:
                    each.meta["inductor_realize_to_strides"] = True
            if name_of(node) in _SLOW or len(operands) > len(small):
                slow[node] = node
