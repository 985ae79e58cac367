"""Tells whether a graph means the same in every process that has the same torch.

Guards cover the Python code that was traced. They don't cover what a backend finds by running a node of the graph: a
custom operator's fake kernel and backward, a Triton kernel, or the `__torch_dispatch__` of an input.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch._compile
from torch import fx

from tracer.disk_cache.names import Unstorable, name_for, title_of
from tracer.events import is_own_file
from tracer.libraries import is_torch_file
from tracer.support.tensors import has_python_dispatch

_NATIVE_PACKAGES = ("torch", "builtins", "math", "_operator", "None")
_NAMESPACES = ("aten", "prims", "profiler", "quantized", "inductor", "_c10d_functional", "_c10d_functional_autograd")
_WHOLLY_IN_THE_GRAPH = (
    *("cond", "while_loop", "map_impl", "scan", "associative_scan", "flex_attention"),
    *("wrap", "tag_activation_checkpoint", "autograd_function_apply"),
)
"""The higher-order operators whose bodies are subgraphs. Others look their bodies up in tables."""


def check_graph(module: fx.GraphModule, inputs: Sequence[Any]) -> None:
    """Raises Unstorable if the graph could mean something else in another process."""
    for each in inputs:
        if isinstance(each, torch.Tensor) and has_python_dispatch(each):
            raise Unstorable(f"the backend ran the `__torch_dispatch__` of `{type(each).__qualname__}`")
    callables = {id(each): each for each in _parts(module) if callable(each) and not isinstance(each, torch.nn.Module)}
    for each in callables.values():
        _check_callable(each)


def _parts(module: torch.nn.Module) -> Iterator[Any]:
    """The targets and arguments of all nodes, in subgraphs too."""
    for inner in module.modules():
        found: list[Any] = []
        if isinstance(inner, fx.GraphModule):
            nodes = inner.graph.nodes
            fx.node.map_aggregate([(node.target, node.args, node.kwargs) for node in nodes], found.append)
        elif type(inner).__module__.startswith("tracer."):
            fx.node.map_aggregate(list(vars(inner).values()), found.append)
        elif type(inner) is not torch.nn.ModuleList:
            raise Unstorable(f"its graph calls {title_of(inner)}")
        yield from found


def _check_callable(value: Any) -> None:
    if isinstance(value, functools.partial):
        for part in filter(callable, (value.func, *value.args, *value.keywords.values())):
            _check_callable(part)
    elif isinstance(value, (torch._ops.OperatorBase, torch._ops.OpOverloadPacket)):
        if not is_torch_operator(value):
            raise Unstorable(f"its graph calls the operator `{value}`, whose definition no guard covers")
    elif _is_torchs_or_ours(value):
        name_for(value)  # This raises for a closure, which has no name and may hold anything.
    else:
        raise Unstorable(f"its graph calls {title_of(value)}, whose code no guard covers")


def _is_torchs_or_ours(value: Any) -> bool:
    if isinstance(value, types.FunctionType):
        return is_torch_file(value.__code__.co_filename) or is_own_file(value.__code__.co_filename)
    package = str(getattr(getattr(value, "__objclass__", value), "__module__", None)).partition(".")[0]
    return package in (*_NATIVE_PACKAGES, "tracer")


def is_torch_operator(operator: Any) -> bool:
    if isinstance(operator, torch._ops.HigherOrderOperator):
        return operator.name() in _WHOLLY_IN_THE_GRAPH
    return str(operator).partition(".")[0] in _NAMESPACES
