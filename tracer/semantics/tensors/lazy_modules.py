"""Models the initialisation of lazy modules. The first graph makes the parameters, and its epilogue changes classes."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn.parameter import UninitializedParameter

from tracer.semantics.builtins.instances import assign_class
from tracer.semantics.registry import Realised, models
from tracer.semantics.space import GraphSpace, NotModelled
from tracer.support.lazy_modules import give_memory
from tracer.variables import (
    NONE,
    ConstantVariable,
    TensorVariable,
    VariableTracker,
)


@models(UninitializedParameter.materialize)
def _materialize(
    space: GraphSpace,
    tensor: TensorVariable,
    /,
    shape: VariableTracker,
    device: Realised = NONE,
    dtype: Realised = NONE,
) -> VariableTracker:
    old = tensor.meta
    if tensor.source is None:
        raise NotModelled
    device = ConstantVariable(old.device) if device is NONE else device
    dtype = ConstantVariable(old.dtype) if dtype is NONE else dtype
    memory: Any = space.apply(torch.empty, shape, device=device, dtype=dtype)
    meta = memory.meta._replace(requires_grad=old.requires_grad)
    if meta.device != old.device or meta.is_inference:
        raise NotModelled
    node = space.graph.operator(give_memory, (space.graph.node_of(tensor), memory.node), {}, meta)
    space.undo.assign(tensor, "node", node)
    space.undo.assign(tensor, "meta", meta)
    space.aliasing.reallocate(tensor)
    # On fake tensors, the parameter's history would begin at its old shape.
    space.undo.assign(space.gradients, "must_be_real", True)
    return assign_class(space, tensor, space.realise(space.apply(getattr, tensor, ConstantVariable("cls_to_become"))))
