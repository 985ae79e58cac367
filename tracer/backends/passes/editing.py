"""Helpers that passes use to identify and replace the nodes of a torch-level graph."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Node

_TORCH_MODULES = ("torch", "torch._C._nn", "torch._C._linalg", "torch.functional", "torch._tensor")
_SYNONYMS = {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "true_divide": "div",
    "truediv": "div",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "sym_sqrt": "sqrt",
    "_sym_sqrt": "sqrt",
    "clip": "clamp",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "not_equal": "ne",
}
_AUGMENTED = ("iadd", "isub", "imul", "itruediv", "idiv", "ipow", "ifloordiv", "imod")


def operation(node: Node) -> tuple[str, bool]:
    """The name of what `node` does, however it is spelled, and whether it does so in place. "" if it isn't torch's.

    `x += y`, `x.add_(y)` and `aten.add_.Tensor(x, y)` are all `("add", True)`.
    """
    target: Any = node.target
    if isinstance(target, torch._ops.OpOverload):
        target = target.overloadpacket
    if node.op == "call_method":
        name = target
    elif node.op != "call_function":
        name = ""
    elif isinstance(target, torch._ops.OpOverloadPacket):
        name = target.__name__ if target._qualified_op_name.startswith("aten::") else ""
    else:
        name = getattr(target, "__name__", "")
        is_method = getattr(torch.Tensor, name, None) is target
        if not (
            is_method
            or getattr(target, "__module__", None) in (*_TORCH_MODULES, "_operator", "math")
            or target in (min, max)
        ):
            name = ""
    if name.startswith("__") or target in (operator.and_, operator.or_, operator.not_, operator.is_):
        name = name.strip("_")
    in_place = name.endswith("_") or name in _AUGMENTED
    name = name[1:] if name in _AUGMENTED else name.removesuffix("_")
    return _SYNONYMS.get(name, name), in_place


def replace(old: Node, new: Node) -> None:
    """Puts `new`, which gives the same value, in the place of `old`."""
    for key in ("value", "stack"):
        if key in old.meta:
            new.meta.setdefault(key, old.meta[key])
    old.replace_all_uses_with(new)
    old.graph.erase_node(old)


def replace_later_uses(old: Node, new: Node) -> None:
    """Puts `new`, which is computed from `old`, between it and its other users."""
    old.replace_all_uses_with(new, lambda user: user is not new)


def replace_by_items(old: Node, items: list[Node]) -> None:
    """Puts a list of nodes in the place of a node that gives a list."""
    for user in list(old.users):
        if user.target is operator.getitem and user.args[0] is old and isinstance(index := user.args[1], int):
            replace(user, items[index])
        else:
            user.args, user.kwargs = torch.fx.map_arg((user.args, user.kwargs), lambda x: items if x is old else x)
    old.graph.erase_node(old)
