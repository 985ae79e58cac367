"""Spells out what a graph computes, without its names and source lines, so that equal graphs can be recognised."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tracer.backends.job import Job
from tracer.ir.graph import value_of
from tracer.ir.tensor_meta import TensorMeta

_LITERALS = (
    *(type(None), type(...), bool, int, float, complex, str, bytes),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.SymInt, torch.SymBool),
)
_SPELLED_APART = ("value", "stack", "stack_trace", "callers", "module", "is_operator", "unbacked_bindings")
"""The keys of `meta` that say where a node comes from, or that follow from its target and its value."""


def structure_of(job: Job, name_of: Callable[[Any], Hashable] = id) -> Hashable:
    """Nested tuples that are equal only for jobs that can run each other's compiled code.

    `name_of` stands for each function or other object in the graph.
    """
    numbers = tuple(sorted(job.written)), tuple(sorted(job.static))
    return Speller(name_of).module(job.module), *numbers, job.history_escapes


class Speller:
    """Turns the parts of a graph into nested tuples of strings, and of what `name_of` gives for other objects."""

    def __init__(self, name_of: Callable[[Any], Hashable] = id) -> None:
        self._name_of, self._names = name_of, dict[int, Hashable]()

    def module(self, module: torch.nn.Module) -> Hashable:
        if isinstance(module, GraphModule):
            numbers = {node: number for number, node in enumerate(module.graph.nodes)}
            return tuple(self._node(node, module, numbers.__getitem__) for node in module.graph.nodes)
        settings = {name: value for name, value in vars(module).items() if name not in _attributes_of_any_module()}
        return self.argument((type(module), settings), id), *map(self.module, module.children())

    def target(self, node: Node, module: GraphModule) -> Hashable:
        if node.op in ("call_module", "get_attr"):
            found = functools.reduce(getattr, str(node.target).split("."), module)
            return self.module(found) if isinstance(found, torch.nn.Module) else self.argument(found, id)
        return node.op if node.op == "placeholder" else self.argument(node.target, id)

    def argument(self, value: Any, spell_node: Callable[[Node], Hashable]) -> Hashable:
        if isinstance(value, Node):
            return "node", spell_node(value)
        if type(value) in _LITERALS:
            return repr(value)
        if isinstance(value, torch.SymFloat):  # A float is an input or is computed, so its symbol doesn't matter.
            return "float"
        if isinstance(value, TensorMeta):
            return repr(tuple(value))
        if (items := _items_of(value)) is not None:
            return type(value).__name__, *(self.argument(item, spell_node) for item in items)
        if id(value) not in self._names:
            self._names[id(value)] = self._name_of(value)
        return "object", self._names[id(value)]

    def _node(self, node: Node, module: GraphModule, number_of: Callable[[Node], int]) -> Hashable:
        marks = {name: mark for name, mark in sorted(node.meta.items()) if name not in _SPELLED_APART}
        details = (node.args, node.kwargs, value_of(node) if node.op == "placeholder" else None, marks)
        return node.op, self.target(node, module), self.argument(details, number_of), shape_of(value_of(node))


def shape_of(value: Any) -> Hashable:
    """The kind of a node's value: for a tensor, all but its offset and what autograd knows of it."""
    if isinstance(value, TensorMeta):
        return value.dtype, value.device, value.shape, value.stride
    if isinstance(value, (tuple, list)):
        return tuple(map(shape_of, value))
    return "float" if isinstance(value, torch.SymFloat) else str(value)


def _items_of(value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return value
    if isinstance(value, dict):
        return value.items()
    if type(value) is slice:
        return value.start, value.stop, value.step
    if type(value) is functools.partial:
        return value.func, value.args, value.keywords
    return [type(value).__qualname__, value.name] if isinstance(value, enum.Enum) else None


@functools.cache
def _attributes_of_any_module() -> frozenset[str]:
    return frozenset(vars(torch.nn.Module()))
