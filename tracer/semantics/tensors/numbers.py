"""Models of `item`, `tolist`, `equal` and the like. Their Python numbers stay in the graph, so none is a break."""

from __future__ import annotations

import math
import operator
from typing import Any

import torch

from tracer.semantics.builtins.text import snapshot_for_output
from tracer.semantics.protocol.scalars import defer, wrap
from tracer.semantics.registry import models, models_each
from tracer.semantics.space import GraphSpace, NotModelled
from tracer.semantics.tensors.calls import Operator, record
from tracer.semantics.tensors.known_values import constant_values
from tracer.semantics.tensors.operators import TensorBase
from tracer.variables import FALSE, ConstantVariable, ListVariable, TensorVariable, VariableTracker

_ITEM = Operator("item", TensorBase.item, "item")
_LIMIT = 2**62
_MOST_ITEMS = 64
"""A longer `tolist()` isn't taken apart in the graph."""


@models(TensorBase.item)
def item(space: GraphSpace, tensor: TensorVariable) -> VariableTracker:
    if (
        tensor.meta.dtype.is_complex
        or any(size != 1 for size in tensor.meta.shape)
        or tensor.meta.device.type == "meta"
    ):
        raise NotModelled
    if (values := constant_values(tensor)) is not None:
        return space.literal(values.item())
    if tensor.meta.dtype is torch.bool:
        # In torch 2.11, AOTAutograd can't trace a check of a bool that an operator gave.
        number = item(space, space.apply(TensorBase.to, tensor, ConstantVariable(torch.int64)))  # type: ignore[arg-type]
        return space.apply(operator.ne, number, ConstantVariable(0))
    return record(space, _ITEM, [tensor])


@models_each(TensorBase.__bool__, TensorBase.__int__, TensorBase.__float__, TensorBase.__index__)
def _convert(space: GraphSpace, method: Any, tensor: TensorVariable) -> VariableTracker:
    dtype, name = tensor.meta.dtype, method.__name__
    if dtype.is_complex or (name == "__index__" and dtype.is_floating_point):
        raise NotModelled
    wanted = {"__bool__": torch.bool, "__float__": torch.float64}.get(name, torch.int64)
    if wanted is torch.int64 and dtype.is_floating_point:
        return _truncate(space, tensor)
    if _kind(dtype) != _kind(wanted):
        tensor = space.apply(TensorBase.to, tensor, ConstantVariable(wanted))  # type: ignore[assignment]
    return item(space, tensor)


@models(torch.is_nonzero, TensorBase.is_nonzero)
def _is_nonzero(space: GraphSpace, tensor: TensorVariable) -> VariableTracker:
    return _convert(space, TensorBase.__bool__, tensor)


def _truncate(space: GraphSpace, tensor: TensorVariable) -> VariableTracker:
    """Models `int()` of a float tensor. The graph fails on NaN and on what no int64 holds, and Python takes over."""
    fits = space.apply(torch.lt, space.apply(torch.abs, tensor), ConstantVariable(float(_LIMIT)))
    whole = space.apply(TensorBase.to, tensor, ConstantVariable(torch.int64))
    number = item(space, space.apply(torch.where, fits, whole, ConstantVariable(_LIMIT)))  # type: ignore[arg-type]
    space.apply(torch._check, space.apply(operator.lt, number, ConstantVariable(_LIMIT)))
    return number


def _kind(dtype: torch.dtype) -> type:
    return float if dtype.is_floating_point else bool if dtype is torch.bool else int


@models(TensorBase.tolist)
def _to_list(space: GraphSpace, tensor: TensorVariable) -> VariableTracker:
    if (values := constant_values(tensor)) is not None:
        return wrap(space, values.tolist())
    if not tensor.meta.shape:
        return item(space, tensor)
    if not tensor.meta.is_static or math.prod(tensor.meta.shape) > _MOST_ITEMS:
        return defer(space, list, TensorBase.tolist, snapshot_for_output(space, tensor))
    rows: list[Any] = [
        space.apply(TensorBase.__getitem__, tensor, ConstantVariable(i)) for i in range(tensor.meta.shape[0])
    ]
    return ListVariable([_to_list(space, row) for row in rows])


@models(torch.equal, TensorBase.equal)
def _equal(space: GraphSpace, left: TensorVariable, right: TensorVariable) -> VariableTracker:
    if not space.sizes.are_equal(left.meta.shape, right.meta.shape):
        if not all(map(space.sizes.is_known_ahead, (*left.meta.shape, *right.meta.shape))):
            raise NotModelled
        return FALSE
    return item(space, space.apply(torch.all, space.apply(torch.eq, left, right)))  # type: ignore[arg-type]


@models(torch.allclose, TensorBase.allclose)
def _all_close(space: GraphSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> VariableTracker:
    return item(space, space.apply(torch.all, space.apply(torch.isclose, *args, **kwargs)))  # type: ignore[arg-type]
