"""Models of `backward()` and `torch.autograd.grad`, which put a backward pass into the graph.

They leave `.grad` as torch's engine would leave it.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from tracer import reasons
from tracer.ir.modes import GRAD
from tracer.reasons import GraphBreak
from tracer.recording.gradients import Gradient
from tracer.semantics.autograd.state import get_grad, set_grad
from tracer.semantics.protocol.frames import inline_callee
from tracer.semantics.protocol.iteration import all_items
from tracer.semantics.protocol.operators import is_identical, is_true
from tracer.semantics.registry import Realised, models
from tracer.semantics.space import GraphSpace, NotModelled, ObjectSpace, Outcome
from tracer.semantics.tensors.calls import new_tensor
from tracer.semantics.tensors.operators import TensorBase
from tracer.semantics.tensors.torch_function import overriders, without_overrides
from tracer.support.autograd import is_plain_leaf
from tracer.torch_compat.modes import has_saved_tensor_hooks
from tracer.variables import (
    NONE,
    TensorVariable,
    TupleVariable,
    VariableTracker,
)


def _tensors(space: GraphSpace, given: VariableTracker, may_be_none: bool = False) -> list[Any]:
    items = [given] if isinstance(given, TensorVariable) else [space.realise(item) for item in all_items(space, given)]
    if not all(isinstance(item, TensorVariable) or (may_be_none and item is NONE) for item in items):
        raise NotModelled
    if overriders(space, items):
        raise GraphBreak(reasons.REAL_BACKWARD, cause="a tensor subclass is involved")
    return items


def _leaves_behind(space: GraphSpace, roots: list[TensorVariable]) -> dict[fx.Node, TensorVariable]:
    """Gives the leaves that gradients may reach from `roots`, or breaks if one has a hook or an earlier history."""
    if space.gradients.must_be_real:
        raise GraphBreak(reasons.REAL_BACKWARD, cause="a tensor that leaves the graph still needs its history")
    if space.guards.guarded_call(torch.is_anomaly_enabled):
        raise GraphBreak(reasons.REAL_BACKWARD, cause="anomaly detection is on")
    if space.guards.guarded_call(has_saved_tensor_hooks):
        raise GraphBreak(reasons.REAL_BACKWARD, cause="hooks on saved tensors are active")
    with _on_fakes():
        leaves = space.gradients.leaves_behind([space.graph.node_of(root) for root in roots])
    for node, leaf in leaves.items():
        if leaf.has_new_data and node is not leaf.node:
            raise GraphBreak(reasons.REAL_BACKWARD, cause="a parameter's `data` was replaced after it was used")
        if leaf.source is not None and not space.guards.guarded_call(is_plain_leaf, leaf):
            cause = "a parameter has hooks" if leaf.meta.is_leaf else "the forward pass began before this graph"
            raise GraphBreak(reasons.REAL_BACKWARD, cause=cause)
        if leaf.source is not None and not leaf.meta.is_leaf:
            raise GraphBreak(reasons.REAL_BACKWARD, cause="an input was changed in place")
    return leaves


@contextlib.contextmanager
def _on_fakes() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise GraphBreak(reasons.REAL_BACKWARD, cause=f"it fails on fake tensors: {str(error)[:120]}") from None


def _differentiate(
    space: GraphSpace, roots: list[TensorVariable], seeds: VariableTracker, inputs: list[fx.Node], **options: bool
) -> list[tuple[TensorVariable, Gradient] | None]:
    """Records `torch.autograd.grad`, and gives each input's gradient, or None if the roots don't depend on it."""
    given: list[Any] = [NONE] * len(roots) if seeds is NONE else _tensors(space, seeds, may_be_none=True)
    seed_nodes = [None if each is NONE else space.graph.node_of(each) for each in given]
    with _on_fakes():
        node, gradients = space.gradients.differentiate(
            list(map(space.graph.node_of, roots)), inputs, seed_nodes, **options
        )

    def part(index: int, gradient: Gradient) -> tuple[TensorVariable, Gradient]:
        item = space.graph.call(operator.getitem, (node, index), value=gradient.meta)
        return new_tensor(space, gradient.meta, item), gradient

    return [gradient and part(index, gradient) for index, gradient in enumerate(gradients)]


def _truth(space: ObjectSpace, option: VariableTracker, default: bool) -> bool:
    return default if is_identical(space, option, NONE) else is_true(space, option)


@models(torch.autograd.grad)
def _grad(
    space: GraphSpace,
    /,
    outputs: Realised,
    inputs: Realised,
    grad_outputs: Realised = NONE,
    retain_graph: VariableTracker = NONE,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: VariableTracker = NONE,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> VariableTracker:
    roots, wanted = _tensors(space, outputs), _tensors(space, inputs)
    may_be_unused = _truth(space, allow_unused, default=materialize_grads)
    if is_grads_batched or not only_inputs or (materialize_grads and not may_be_unused):
        raise NotModelled
    if space.gradients.retained:
        raise GraphBreak(reasons.REAL_BACKWARD, cause="a tensor retains its gradient")
    _leaves_behind(space, roots)
    options = {"retain": _truth(space, retain_graph, default=create_graph), "create": create_graph}
    found = _differentiate(space, roots, grad_outputs, list(map(space.graph.node_of, wanted)), **options)
    if None in found and (not may_be_unused or (materialize_grads and create_graph)):
        raise NotModelled

    def for_unused(tensor: TensorVariable) -> VariableTracker:
        return space.apply(torch.zeros_like, tensor) if materialize_grads else NONE

    return TupleVariable([each[0] if each else for_unused(tensor) for tensor, each in zip(wanted, found, strict=True)])


@models(torch.Tensor.backward)
def _backward_method(space: ObjectSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    """Traces the method's own code, so that a break is at the engine's call and none of its callbacks is traced."""
    return inline_callee(space, args, kwargs)


@models(torch.autograd.backward)
def _backward(
    space: GraphSpace,
    /,
    tensors: Realised,
    grad_tensors: Realised = NONE,
    retain_graph: VariableTracker = NONE,
    create_graph: bool = False,
    *,
    inputs: Realised = NONE,
) -> VariableTracker:
    roots = _tensors(space, tensors)
    # A leaf that has been frozen since the forward pass gets nothing.
    targets = {node: leaf for node, leaf in _leaves_behind(space, roots).items() if leaf.meta.requires_grad}
    if inputs is not NONE:
        wanted = _tensors(space, inputs)
        if space.gradients.retained or not all(tensor.meta.is_leaf and tensor.meta.requires_grad for tensor in wanted):
            raise GraphBreak(reasons.REAL_BACKWARD, cause="`inputs` holds a tensor that is no leaf")
        targets = {node: leaf for node, leaf in targets.items() if leaf in wanted}
    if create_graph or not targets:
        raise GraphBreak(reasons.REAL_BACKWARD, cause="it stores gradients that have a history, or none at all")
    targets |= {space.graph.node_of(tensor): tensor for tensor in space.gradients.retained}
    retains = _truth(space, retain_graph, default=False)
    found = _differentiate(space, roots, grad_tensors, list(targets), retain=retains, create=False)
    enabled = space.modes.read(GRAD)
    space.modes.write(GRAD, False)
    for tensor, each in zip(targets.values(), found, strict=True):
        if each is not None:
            with without_overrides(space):
                _accumulate(space, tensor, *each)
    space.modes.write(GRAD, enabled)
    return NONE


def _accumulate(space: GraphSpace, tensor: TensorVariable, new: TensorVariable, gradient: Gradient) -> None:
    """Accumulates a gradient into `.grad`, as the engine does.

    A leaf that has a `.grad` is added to in place. Otherwise it takes `new` without a copy, if no other tensor has that
    memory and it is laid out as the leaf is.
    """
    old = get_grad(space, tensor)
    is_first = is_identical(space, old, NONE)
    if not tensor.meta.is_leaf:
        dense = space.literal(torch.contiguous_format)
        total = space.apply(torch.clone, new, memory_format=dense) if is_first else space.apply(torch.add, old, new)
        set_grad(space, tensor, total)
    elif not is_first:
        space.apply(TensorBase.add_, old, new)
    elif gradient.is_fresh and new.meta.stride == tensor.meta.stride:
        set_grad(space, tensor, new)
    else:
        set_grad(space, tensor, space.apply(TensorBase.copy_, space.apply(torch.empty_like, tensor), new))
