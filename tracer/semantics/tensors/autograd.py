"""A tensor's autograd state, and backward passes inside the graph."""

from __future__ import annotations

import operator
from typing import Any

import torch

from tracer import reasons
from tracer.guards.sources import Attribute
from tracer.reasons import GraphBreak
from tracer.recording.gradients import Gradient
from tracer.recording.modes import GRAD
from tracer.semantics.iteration import all_items
from tracer.semantics.operators import is_identical, is_true
from tracer.semantics.registry import Looked, models, reads, writes
from tracer.semantics.space import Mismatch, Space
from tracer.semantics.tensors.calls import new_tensor
from tracer.semantics.tensors.metadata import ATTRIBUTES
from tracer.semantics.tensors.operators import TensorBase
from tracer.semantics.tensors.overrides import overriders
from tracer.torch_compat.autograd import grad_of, is_plain_leaf
from tracer.variables import (
    NONE,
    TRUE,
    ConstantVariable,
    LazyVariable,
    ObjectVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
    boolean,
)


@reads(ATTRIBUTES["grad"], ATTRIBUTES["_grad"])
def _get_grad(space: Space, tensor: ObjectVariable) -> VariableTracker:
    if "grad" not in tensor.fields and tensor.source is not None:
        tensor.fields["grad"] = LazyVariable(Attribute(tensor.source, "grad"), grad_of(tensor.value))
    return tensor.fields.get("grad") or NONE


@writes(ATTRIBUTES["grad"], ATTRIBUTES["_grad"])
def _set_grad(space: Space, tensor: TensorVariable, grad: Looked) -> VariableTracker:
    if grad is not NONE and (
        not isinstance(grad, TensorVariable) or grad is tensor or grad.meta[:3] != tensor.meta[:3]
    ):
        raise Mismatch
    space.undo.store(tensor.fields, "grad", grad)
    if space.epilogue.is_real(tensor):
        space.guards.note_change(tensor)
        space.epilogue.emit(f"{space.builder.name(tensor)}.grad = {space.builder.name(grad)}")
    return NONE


def _is_leaf(tensor: torch.Tensor) -> bool:
    return tensor.is_leaf


@reads(ATTRIBUTES["is_leaf"])
def is_leaf(space: Space, tensor: TensorVariable) -> VariableTracker:
    if tensor.source is not None and tensor.value.requires_grad:
        space.guards.fact(_is_leaf, tensor)
    return boolean(tensor.meta.is_leaf)


@reads(ATTRIBUTES["retains_grad"])
def _retains_grad(space: Space, tensor: TensorVariable) -> VariableTracker:
    return boolean(tensor.source is not None and space.guards.fact(getattr, tensor, ConstantVariable("retains_grad")))


@reads(ATTRIBUTES["grad_fn"])
def _grad_fn(space: Space, tensor: TensorVariable) -> VariableTracker:
    if is_leaf(space, tensor) is TRUE:
        return NONE
    raise GraphBreak(reasons.TENSOR_STATE, action="`grad_fn` is a node of the real autograd graph")


@models(TensorBase.requires_grad_)
@writes(ATTRIBUTES["requires_grad"])
def _require_grad(space: Space, tensor: TensorVariable, /, requires_grad: bool = True) -> VariableTracker:
    if requires_grad != tensor.meta.requires_grad:
        raise GraphBreak(reasons.TENSOR_STATE, action="`requires_grad` of a tensor is changed")
    return tensor


def _tensors(space: Space, given: VariableTracker, may_be_none: bool = False) -> list[Any]:
    items = [given] if isinstance(given, TensorVariable) else [space.look(item) for item in all_items(space, given)]
    if not all(isinstance(item, TensorVariable) or (may_be_none and item is NONE) for item in items):
        raise Mismatch
    if overriders(space, items):
        raise GraphBreak(reasons.REAL_BACKWARD, cause="a tensor subclass is involved")
    return items


def _leaves_behind(space: Space, roots: list[TensorVariable]) -> list[TensorVariable]:
    """The inputs that gradients may reach. Nothing may lie behind them: no history, and no hook."""
    if space.gradients.must_be_real:
        raise GraphBreak(reasons.REAL_BACKWARD, cause="a tensor that leaves the graph still needs its history")
    if space.guards.fact(torch.is_anomaly_enabled):
        raise GraphBreak(reasons.REAL_BACKWARD, cause="anomaly detection is on")
    leaves = space.gradients.inputs_behind([space.graph.node_of(root) for root in roots])
    for leaf in leaves:
        if not space.guards.fact(is_plain_leaf, leaf):
            cause = (
                "a parameter has gradient hooks" if leaf.meta.is_leaf else "the forward pass began before this graph"
            )
            raise GraphBreak(reasons.REAL_BACKWARD, cause=cause)
    return leaves


def _differentiate(
    space: Space, roots: list[TensorVariable], seeds: VariableTracker, inputs: list[TensorVariable], **options: bool
) -> list[tuple[TensorVariable, Gradient] | None]:
    """Records `torch.autograd.grad`. None stands for an input that the roots don't depend on."""
    given = [NONE] * len(roots) if seeds is NONE else _tensors(space, seeds, may_be_none=True)
    nodes = [
        [None if each is NONE else space.graph.node_of(each) for each in group] for group in (roots, inputs, given)
    ]
    try:
        node, gradients = space.gradients.differentiate(nodes[0], nodes[1], nodes[2], **options)
    except Exception as error:
        raise GraphBreak(reasons.REAL_BACKWARD, cause=f"it fails on fake tensors: {str(error)[:120]}") from None
    return [
        gradient
        and (
            new_tensor(space, gradient.meta, space.graph.call(operator.getitem, (node, i), value=gradient.meta)),
            gradient,
        )
        for i, gradient in enumerate(gradients)
    ]


def _retains(space: Space, retain_graph: VariableTracker, create_graph: bool) -> bool:
    return create_graph if is_identical(space, retain_graph, NONE) else is_true(space, retain_graph)


@models(torch.autograd.grad)
def _grad(
    space: Space,
    /,
    outputs: Looked,
    inputs: Looked,
    grad_outputs: Looked = NONE,
    retain_graph: VariableTracker = NONE,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: VariableTracker = NONE,
) -> VariableTracker:
    roots = _tensors(space, outputs)
    _leaves_behind(space, roots)
    retains = _retains(space, retain_graph, create_graph)
    found = _differentiate(space, roots, grad_outputs, _tensors(space, inputs), retain=retains, create=create_graph)
    if None in found and not is_true(space, allow_unused):
        raise Mismatch
    return TupleVariable(each[0] if each else NONE for each in found)


@models(torch.autograd.backward)
def _backward(
    space: Space,
    /,
    tensors: Looked,
    grad_tensors: Looked = NONE,
    retain_graph: VariableTracker = NONE,
    create_graph: bool = False,
    *,
    inputs: Looked = NONE,
) -> VariableTracker:
    roots = _tensors(space, tensors)
    leaves = _leaves_behind(space, roots)
    if inputs is not NONE:
        leaves = list(dict.fromkeys(_tensors(space, inputs)))
    if create_graph or not leaves or not all(leaf.source is not None and leaf.meta.is_leaf for leaf in leaves):
        raise GraphBreak(reasons.REAL_BACKWARD, cause="it stores gradients that have a history, or on a non-leaf")
    found = _differentiate(
        space, roots, grad_tensors, leaves, retain=_retains(space, retain_graph, False), create=False
    )
    enabled = space.modes.read(GRAD)
    space.modes.write(GRAD, False)
    for leaf, each in zip(leaves, found, strict=True):
        if each is not None:
            _accumulate(space, leaf, *each)
    space.modes.write(GRAD, enabled)
    return NONE


def _accumulate(space: Space, leaf: TensorVariable, new: TensorVariable, gradient: Gradient) -> None:
    """As the engine does: add in place, or else keep the gradient if it is nobody else's and laid out as the leaf."""
    old = _get_grad(space, leaf)
    if not is_identical(space, old, NONE):
        space.apply(TensorBase.add_, old, new)
    elif gradient.is_fresh and new.meta.stride == leaf.meta.stride:
        _set_grad(space, leaf, new)
    else:
        _set_grad(space, leaf, space.apply(TensorBase.copy_, space.apply(torch.empty_like, leaf), new))
