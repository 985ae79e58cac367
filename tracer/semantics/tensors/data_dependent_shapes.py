"""Operators about which torch's shape inference would assume more than is sure."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tracer import reasons
from tracer.ir.fake_tensors import symint_of
from tracer.reasons import GraphBreak
from tracer.semantics.protocol.scalars import constant_of
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.registry import Realised, models_each
from tracer.semantics.space import GraphSpace
from tracer.semantics.tensors.operators import TensorBase, record_operator
from tracer.variables import FALSE, ConstantVariable, SequenceVariable, TensorVariable, VariableTracker


@models_each(torch.squeeze, TensorBase.squeeze, TensorBase.squeeze_)
def _squeeze(
    space: GraphSpace, function: Any, /, input: Realised, *dims: Realised, **named: Realised
) -> VariableTracker:
    """Torch takes a size that depends on data not to be 1. If it is, the result has another rank."""
    shape = input.meta.shape if isinstance(input, TensorVariable) else ()
    unsure = [dim for dim, size in enumerate(shape) if _may_be_one(space, size)]
    if unsure:
        groups = [
            items_of(space, each) if isinstance(each, SequenceVariable) else [each] for each in (*dims, *named.values())
        ]
        chosen = {constant_of(space, dim) for group in groups for dim in group}
        if not groups or any({dim, dim - len(shape)} & chosen for dim in unsure):
            raise GraphBreak(reasons.DATA_DEPENDENT_SHAPE, operator="squeeze")
    return record_operator(space, function, [input, *dims], named)


def _may_be_one(space: GraphSpace, size: Any) -> bool:
    size = space.sizes.simplify(size)
    return not space.sizes.is_known_ahead(size) and not statically_known_true(symint_of(size, space.sizes.env) != 1)


@models_each(torch.dropout, torch.feature_dropout, torch.alpha_dropout, torch.feature_alpha_dropout)
def _dropout(space: GraphSpace, function: Any, /, input: Realised, p: Realised, train: Realised) -> VariableTracker:
    """When it is off, eager mode gives the very tensor, but torch's symbolic kernels a copy."""
    is_valid = type(p) is ConstantVariable and type(p.value) in (int, float) and 0 <= p.value <= 1
    if isinstance(input, TensorVariable) and is_valid and (train is FALSE or p.value == 0):
        return input
    return record_operator(space, function, [input, p, train])
