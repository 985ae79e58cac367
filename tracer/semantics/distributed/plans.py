"""Makes the plan of a call on DTensors: the local operators and collectives that the call runs on this rank.

The plan comes from tracing DTensor's own dispatch on fake tensors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves, tree_map_only

from tracer.ir.fake_tensors import fake_of
from tracer.ir.operator_facts import may_draw
from tracer.ir.tensor_meta import TensorMeta
from tracer.recording.shape_inference import GroupKey, ShapeInference
from tracer.support.dtensors import LOCAL, SPEC, dtensor_class, dtensor_of


class Operand(NamedTuple):
    """A distinct tensor among a call's arguments. A plain tensor has no `spec`."""

    local: TensorMeta
    spec: Any = None
    requires_grad: bool = False


class Position(NamedTuple):
    """Refers to an operand by its index in `Call.operands`, in the arguments or in the result."""

    number: int


class NewTensor:
    """Stands for a new tensor in a plan's result. A plain tensor has no `spec`."""

    def __init__(self, spec: Any) -> None:
        self.spec = spec


class Call(NamedTuple):
    """A call on DTensors, described without variables so that it can be the key of its plan."""

    function: Callable[..., Any]
    arguments: GroupKey
    """All arguments, ending with those that `keywords` names. A tensor is a `Position`, a constant `(type, value)`."""
    keywords: tuple[str, ...]
    operands: tuple[Operand, ...]


class Plan(NamedTuple):
    """What a call on DTensors does on this rank."""

    graph: fx.Graph
    """ATen operators and collectives, from the operands' local tensors to those of the result."""
    result: Any
    """What the call gives, with a `Position` or a `NewTensor` for each tensor."""
    written: tuple[int, ...]
    """The indices of the operands that the call changes in place."""
    is_local: bool
    """Whether the graph is what the same call does on the local tensors."""


class Unplannable(Exception):
    """Raised for a call that can't have a plan. The message is the kind of tensor that the graph break names."""


def make_plan(inference: ShapeInference, call: Call) -> Plan:
    try:
        graph, result, written = _trace_call(inference, call, as_dtensors=True)
    except Unplannable:
        raise
    except Exception:
        raise Unplannable("distributed") from None
    if any(node.op == "get_attr" or may_draw(node.target) for node in graph.nodes):
        raise Unplannable("distributed")  # DTensor keeps the ranks' random streams in step, in Python.
    try:
        is_local = _steps(_trace_call(inference, call, as_dtensors=False)[0]) == _steps(graph)
    except Exception:
        is_local = False
    return Plan(graph, result, written, is_local)


def _trace_call(inference: ShapeInference, call: Call, as_dtensors: bool) -> tuple[fx.Graph, Any, tuple[int, ...]]:
    described: Any = None
    written: tuple[int, ...] = ()

    def on_locals(parts: list[torch.Tensor]) -> list[torch.Tensor]:
        nonlocal described, written
        tensors = [
            dtensor_of(part, each.spec, each.requires_grad) if as_dtensors and each.spec else part
            for part, each in zip(parts, call.operands, strict=True)
        ]
        versions = [_version(tensor) for tensor in tensors]
        values = _rebuild(call.arguments, tensors)
        split = len(values) - len(call.keywords)
        result = call.function(*values[:split], **dict(zip(call.keywords, values[split:], strict=True)))
        if as_dtensors:
            _check_operands(tensors, call.operands)
            described = tree_map_only(torch.Tensor, lambda tensor: _describe(tensor, tensors), result)
            written = tuple(number for number, tensor in enumerate(tensors) if _version(tensor) != versions[number])
        return [getattr(leaf, LOCAL, leaf) for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]

    with inference.faking():
        graph = make_fx(on_locals)([fake_of(each.local, inference.mode) for each in call.operands]).graph
    _drop_unconnected(graph)
    return graph, described, written


def _drop_unconnected(graph: fx.Graph) -> None:
    """Erases the nodes that are connected to no input or output.

    Among them are the operators on whole tensors by which DTensor finds shapes, which torch 2.11 lets us see.
    """
    connected: set[fx.Node] = set()
    pending = [node for node in graph.nodes if node.op in ("placeholder", "output")]
    while pending:
        if (node := pending.pop()) not in connected:
            connected.add(node)
            pending += (*node.all_input_nodes, *node.users)
    for node in reversed(graph.nodes):
        if node not in connected:
            graph.erase_node(node)


def _steps(graph: fx.Graph) -> str:
    """Gives a text by which to compare graphs, whatever their nodes are called."""
    numbers = {node: f"%{number}" for number, node in enumerate(graph.nodes)}
    return repr([(node.target, fx.map_arg((node.args, node.kwargs), numbers.__getitem__)) for node in graph.nodes])


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _rebuild(key: Any, tensors: list[torch.Tensor]) -> Any:
    if type(key) is Position:
        return tensors[key.number]
    if type(key) is GroupKey:
        items = [_rebuild(item, tensors) for item in key.items]
        return slice(*items) if key.kind is slice else key.kind(items)
    return key[1]


def _check_operands(tensors: list[torch.Tensor], operands: tuple[Operand, ...]) -> None:
    for tensor, operand in zip(tensors, operands, strict=True):
        if operand.spec and (getattr(tensor, SPEC) != operand.spec or tensor.grad_fn is not None):
            raise Unplannable("distributed")


def _describe(tensor: torch.Tensor, operands: list[torch.Tensor]) -> Position | NewTensor:
    for number, operand in enumerate(operands):
        if tensor is operand:
            return Position(number)
    if tensor.requires_grad:
        # DTensor chooses the placements of gradients in the backward pass, which the local operators know nothing of.
        raise Unplannable("differentiable distributed")
    return NewTensor(getattr(tensor, SPEC) if type(tensor) is dtensor_class() else None)
