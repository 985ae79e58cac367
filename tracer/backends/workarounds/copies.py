"""Keeps the copies that Inductor would drop as doing nothing, where the program can tell."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from tracer.backends.aot.aten_graphs import base_of, is_view, is_written
from tracer.backends.passes.editing import operation
from tracer.backends.workarounds.table import Patch, Stage, workaround

aten = torch.ops.aten


@workaround(Patch("torch._inductor.fx_passes.post_grad:same_meta"), issue=198094)
def keep_copies_that_show(is_alike: Callable[[Node, Node], bool], copy: Node, source: Node) -> bool:
    """Inductor drops a copy that is laid out like its source, though one of the two is written to, or both are seen."""
    base = base_of(source)
    if base_of(copy) is not base:
        if base.op == "placeholder" and is_written(base):
            return False
        if _is_result(copy) and (base.op == "placeholder" or _is_result(base) or _is_written_back(base)):
            return False
    return is_alike(copy, source)


def _is_result(node: Node) -> bool:
    """Whether `node` or a view of it leaves the graph."""
    return any(user.op == "output" or (_is_view_of(user, node) and _is_result(user)) for user in node.users)


def _is_written_back(node: Node) -> bool:
    """Whether `node` or a view of it is the new value of an input."""
    return any(
        (user.target is aten.copy_.default and user.args[1] is node)
        or (_is_view_of(user, node) and _is_written_back(user))
        for user in node.users
    )


def _is_view_of(user: Node, node: Node) -> bool:
    return is_view(user) and user.args[0] is node


@workaround(Stage.BEFORE_LOWERING)
def scatter_from_copies(graph: Graph) -> None:
    """In `x[order] = x.clone()` Inductor drops the clone, and then scatters in place."""
    for node in filter(_is_scatter, graph.nodes):
        target, *operands = node.args
        with graph.inserting_before(node):
            node.args = (target, *map_arg(operands, functools.partial(_apart_from, base_of(target))))


@workaround(Stage.BEFORE_LOWERING, issue=195484)
def scatter_into_copies(graph: Graph) -> None:
    """Inductor takes an input that is written to for scratch space, and for the memory of a result."""
    for write in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, source = write.args[:2]
        on_the_way = set()
        while isinstance(source, Node) and (is_view(source) or _is_scatter(source)):
            on_the_way.add(source)
            source = source.args[0]
        if any(map(_is_result, on_the_way)):
            on_the_way.clear()
        for node in [user for user in target.users if _is_scatter(user) and user.args[0] is target]:
            if node not in on_the_way:
                with graph.inserting_before(node):
                    node.update_arg(0, _like(target, aten.clone.default))


def _is_scatter(node: Node) -> bool:
    """Whether `node` gives its first operand with some elements replaced, which Inductor tends to do in place."""
    name = operation(node)[0]
    return "scatter" in name or "index_put" in name


def _apart_from(base: Node, operand: Node) -> Node:
    return _like(operand, aten.clone.default) if base_of(operand) is base else operand


def _like(node: Node, target: Any, *args: Any) -> Node:
    """A call of `target` on `node` that gives a new tensor of the same kind."""
    value: Any = node.meta["val"]
    made = node.graph.call_function(target, (node, *args))
    with value.fake_mode:
        made.meta["val"] = torch.empty_like(value)
    return made
