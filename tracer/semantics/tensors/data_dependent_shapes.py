"""Models of operators whose fake kernel assumes too much: a size that only the data can tell, or a copy."""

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
    """Breaks if a data-dependent size may be squeezed. Torch takes it not to be 1, but if it is, the rank differs."""
    shape = input.meta.shape if isinstance(input, TensorVariable) else ()
    maybe_one = [dim for dim, size in enumerate(shape) if _may_be_one(space, size)]
    if maybe_one:
        groups = [
            items_of(space, each) if isinstance(each, SequenceVariable) else [each] for each in (*dims, *named.values())
        ]
        chosen = {constant_of(space, dim) for group in groups for dim in group}
        if not groups or any({dim, dim - len(shape)} & chosen for dim in maybe_one):
            raise GraphBreak(reasons.DATA_DEPENDENT_SHAPE, operator="squeeze")
    return record_operator(space, function, [input, *dims], named)


def _may_be_one(space: GraphSpace, size: Any) -> bool:
    size = space.sizes.simplify(size)
    return not space.sizes.is_known_ahead(size) and not statically_known_true(symint_of(size, space.sizes.env) != 1)


@models_each(torch.dropout, torch.feature_dropout, torch.alpha_dropout, torch.feature_alpha_dropout)
def _dropout(space: GraphSpace, function: Any, /, input: Realised, p: Realised, train: Realised) -> VariableTracker:
    """Gives the input itself when dropout is off, as eager mode does. Torch's symbolic kernels would give a copy."""
    is_valid = type(p) is ConstantVariable and type(p.value) in (int, float) and 0 <= p.value <= 1
    if isinstance(input, TensorVariable) and is_valid and (train is FALSE or p.value == 0):
        return input
    return record_operator(space, function, [input, p, train])
