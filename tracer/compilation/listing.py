"""Describes a segment as text, for reports and logs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any

from torch import fx

from tracer import backends
from tracer.backends.script import node_code
from tracer.compilation.codegen import epilogue_listing
from tracer.compilation.results import Repair
from tracer.events import Listing, Node
from tracer.ir.graph import is_operator
from tracer.ir.guards.predicates import Equal, Guard, Keys, Length, SameModes, TensorLike
from tracer.ir.guards.render import describe, prologue_text
from tracer.ir.trace import Trace

_KINDS = {"placeholder": "input", "get_attr": "input", "output": "output"}


def lazy_listing(
    trace: Trace, guards: Sequence[Guard], repairs: Sequence[Repair], compiled: backends.CompiledGraph | None
) -> Callable[[], Listing]:
    """Gives a function that builds the segment's listing on first use."""
    module, epilogue = trace.graph.module if trace.graph else None, trace.epilogue
    gathered = [*epilogue.gathered, *(trace.graph.inputs if trace.graph else ())]

    @functools.cache
    def listing() -> Listing:
        nodes = list(module.graph.nodes) if module is not None else []
        names = [f"given[{index}]" for index in range(len(epilogue.gathered))] + [node.name for node in nodes]
        return Listing(
            tuple(_describe_nodes(module)) if module is not None else (),
            tuple(dict.fromkeys(map(describe, sorted(guards, key=_is_about_structure)))),
            prologue_text(dict(zip(names, gathered, strict=False))),
            epilogue_listing(epilogue, repairs),
            tuple(compiled.generated()) if compiled is not None else (),
            _text_of(backends.export_script, module) if module is not None else "",
        )

    return listing


def _text_of(write: Callable[..., str], *subjects: Any) -> str:
    """Calls `write`, or gives a comment if it fails: a nameless callable in a graph mustn't cost the whole report."""
    try:
        return write(*subjects)
    except Exception as error:
        return f"...  # This can't be written as Python: {error!r}"


def _is_about_structure(guard: Guard) -> bool:
    """Whether this is a guard on a class, a function or an absent attribute. Those seldom fail, and are listed last."""
    if isinstance(guard, Equal):
        return isinstance(guard.value, CodeType)
    if isinstance(guard, Length):
        return guard.length == 0
    return not isinstance(guard, TensorLike | Keys | SameModes)


def _describe_nodes(module: fx.GraphModule) -> Iterator[Node]:
    """Describes all nodes. Subgraphs, such as `torch.cond`'s branches, come last, with their path in each name."""
    for path, inner in module.named_modules():
        if isinstance(inner, fx.GraphModule):
            yield from (_describe_node(node, f"{path}." if path else "") for node in inner.graph.nodes)


def _describe_node(node: fx.Node, prefix: str) -> Node:
    name, kind, meta = prefix + node.name, _KINDS.get(node.op, "operator" if is_operator(node) else "helper"), node.meta
    if node.op not in _KINDS:
        call = _text_of(node_code, node)
        code, target = (
            f"{name} = {call}",
            f"Tensor.{node.target}" if node.op == "call_method" else call.partition("(")[0],
        )
    else:
        code, target = f"return {node.args[0]!r}" if kind == "output" else name, str(node.target)
    inputs = tuple(prefix + parent.name for parent in node.all_input_nodes)
    value = _show(meta.get("value"))
    return Node(
        name, kind, target, code, inputs, value, meta.get("stack", ()), meta.get("callers", ()), *meta.get("module", ())
    )


def _show(value: Any) -> str:
    if type(value) in (list, tuple):
        return f"({', '.join(map(_show, value))})"
    return "" if value is None else str(value)
