"""Unrolls `_foreach` operators on the CPU into one operator for each tensor.

A GPU runs one in a single launch. On the CPU there is no launch to save, and Inductor keeps each result of a foreach
operator in memory, where it would fuse the plain operators into one sweep. AOTAutograd also takes the items to be
independent, and would lose a write to a tensor that is listed twice.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Graph, Node

from tracer.backends.passes.editing import operation, replace_by_items
from tracer.ir.graph import is_tensor, tensors_in, value_of

PREFIX = "_foreach_"
_METHODS = frozenset(
    """abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min clone copy cos cosh div erf erfc exp expm1 floor
    frac lerp lgamma log log10 log1p log2 max maximum minimum mul neg pow reciprocal round rsqrt sigmoid sign sin sinh
    sqrt sub tan tanh trunc zero""".split()
)
"""`_foreach_NAME` calls the method `NAME` on each tensor of its first list."""
_WITH_NUMBER = {"maximum": "clamp_min", "minimum": "clamp_max"}
_KEYWORDS = frozenset({"alpha", "value", "weight", "ord", "dtype", "non_blocking", "memory_format"})


def unroll_foreach_on_cpu(graph: Graph) -> None:
    for node in list(graph.nodes):
        if operation(node)[0].startswith(PREFIX):
            tensors = (meta for source in node.all_input_nodes for meta in tensors_in(value_of(source)))
            if all(meta.device.type == "cpu" for meta in tensors):
                unroll(node)


def unroll(node: Node) -> list[Node]:
    """Replaces `node` by one node for each tensor, and returns those. Returns [] for a form that is left alone."""
    name, in_place = operation(node)
    name = name.removeprefix(PREFIX)
    lists = [argument for argument in node.args if isinstance(argument, (list, tuple))]
    if not lists or name not in {*_METHODS, "norm"} or not node.kwargs.keys() <= _KEYWORDS:
        return []
    for argument in node.args:
        value = value_of(argument)
        if isinstance(argument, Node) and isinstance(value, (list, tuple)) and (not is_tensor(argument) or value.shape):  # type: ignore[union-attr]
            return []  # A list that is one node, or a tensor with a number for each item.
    values = [value_of(item) for item in lists[0]] if in_place else value_of(node)
    items = []
    with node.graph.inserting_before(node):
        for index, value in enumerate(values):
            args = [argument[index] if isinstance(argument, (list, tuple)) else argument for argument in node.args]
            kwargs = {
                key: item[index] if isinstance(item, (list, tuple)) else item for key, item in node.kwargs.items()
            }
            items.append(_one(node.graph, name, in_place, args, kwargs))
            items[-1].meta.update(value=value, stack=node.meta.get("stack"))
    replace_by_items(node, items)
    return items


def _one(graph: Graph, name: str, in_place: bool, args: list[Any], kwargs: dict[str, Any]) -> Node:
    if name == "norm":
        kwargs.update(zip(("ord", "dtype"), args[1:], strict=False))
        return graph.call_function(torch.linalg.vector_norm, (args[0],), kwargs)
    if not is_tensor(args[0]):
        return graph.call_function(getattr(torch, name), tuple(args), kwargs)
    if name in ("addcmul", "addcdiv") and len(args) == 4:
        kwargs["value"] = args.pop()
    if name in _WITH_NUMBER and (in_place or not is_tensor(args[1])):
        name = _WITH_NUMBER[name]
    return graph.call_method(f"{name}_" if in_place else name, tuple(args), kwargs)
