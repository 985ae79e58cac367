"""Describes a segment as text, for reports and logs."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

from torch import fx

from tracer import backends
from tracer.backends.script import node_code
from tracer.events import Listing, Node
from tracer.guards.predicates import Equal, Guard, Keys, Length, SameModes, TensorLike
from tracer.guards.render import MOST_ITEMS, describe, prologue_text, spell
from tracer.guards.sources import Source

_KINDS = {"placeholder": "input", "output": "output"}


def lister(
    module: fx.GraphModule | None,
    compiled: backends.CompiledGraph | None,
    guards: Sequence[Guard],
    gathered: Sequence[Source],
    first_input: int,
    epilogue: str,
) -> Callable[[], Listing]:
    @functools.cache
    def listing() -> Listing:
        nodes = list(module.graph.nodes) if module is not None else []
        names = [f"given[{index}]" for index in range(first_input)] + [node.name for node in nodes]
        return Listing(
            tuple(map(_describe_node, nodes)),
            tuple(dict.fromkeys(map(describe, sorted(guards, key=_is_about_structure)))),
            prologue_text(dict(zip(names, gathered, strict=False))),
            "".join(_with_legend(line, gathered) for line in epilogue.splitlines()),
            compiled.code() if compiled is not None else "",
            backends.export_script(module) if module is not None else "",
        )

    return listing


def _with_legend(line: str, gathered: Sequence[Source]) -> str:
    """A break hands on all the values of its frames. Those go without a legend."""
    used = dict.fromkeys(map(int, re.findall(r"\bgiven\[(\d+)\]", line)))
    legend = ", ".join(f"given[{index}] is {spell(gathered[index])}" for index in used if index < len(gathered))
    return f"{line}  # {legend}\n" if 0 < len(used) <= MOST_ITEMS else f"{line}\n"


def _is_about_structure(guard: Guard) -> bool:
    """The many guards on classes, functions and absent attributes seldom fail, so they are listed last."""
    if isinstance(guard, Equal):
        return isinstance(guard.value, CodeType)
    if isinstance(guard, Length):
        return guard.length == 0
    return not isinstance(guard, TensorLike | Keys | SameModes)


def _describe_node(node: fx.Node) -> Node:
    target = _target(node)
    if node.op in ("call_method", "call_function"):
        code = f"{node.name} = {node_code(node)}"
    else:
        code = f"return {node.args[0]!r}" if node.op == "output" else node.name
    meta = node.meta
    inputs = tuple(parent.name for parent in node.all_input_nodes)
    value = _show(meta.get("value"))
    return Node(node.name, _KINDS.get(node.op, "operator"), target, code, inputs, value, meta["stack"], meta["callers"])


def _target(node: fx.Node) -> str:
    if node.op != "call_function":
        return f"Tensor.{node.target}" if node.op == "call_method" else str(node.target)
    return node_code(node).partition("(")[0]


def _show(value: Any) -> str:
    if type(value) in (list, tuple):
        return f"({', '.join(map(_show, value))})"
    return "" if value is None else str(value)
