"""Models of operators that torch decomposes less carefully for fake tensors than for real ones.

Each model adds the check that would be skipped, or breaks so that eager's kernel runs.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from tracer import reasons
from tracer.ir.fake_tensors import symint_of
from tracer.reasons import GraphBreak
from tracer.semantics.protocol.values import plain_value
from tracer.semantics.registry import Realised, models, models_each
from tracer.semantics.space import GraphSpace
from tracer.semantics.tensors.operators import TensorBase, record_operator
from tracer.variables import NONE, ConstantVariable, TensorVariable, VariableTracker

_nn: Any = torch._C._nn


@models(_nn.one_hot)
def _one_hot(space: GraphSpace, /, tensor: Realised, num_classes: Realised = ConstantVariable(-1)) -> VariableTracker:  # noqa: B008
    """Adds a range check: the classes are looked up in a table of that many entries, which fails where eager does."""
    has_no_count = type(num_classes) is ConstantVariable and num_classes.value == -1
    if has_no_count and isinstance(tensor, TensorVariable) and tensor.meta.dtype is torch.int64:
        result = space.apply(_one_hot_up_to_largest, tensor)
    else:
        result = record_operator(space, _nn.one_hot, [tensor, num_classes])
    if isinstance(tensor, TensorVariable) and tensor.meta.device.type != "meta":
        count = space.apply(TensorBase.size, result, ConstantVariable(-1))
        table = space.apply(TensorBase.new_zeros, tensor, count)
        space.apply(torch.index_select, table, ConstantVariable(0), space.apply(TensorBase.flatten, tensor))
    return result


def _one_hot_up_to_largest(classes: torch.Tensor) -> torch.Tensor:
    count = classes.max().item() + 1
    torch._check(count > 0)
    return (classes.contiguous().unsqueeze(-1) == torch.arange(count, device=classes.device)).long()


@models_each(torch.quantile, torch.nanquantile, TensorBase.quantile, TensorBase.nanquantile)
def _quantile(
    space: GraphSpace, function: Any, /, input: Realised, q: Realised, *args: Realised, **named: Realised
) -> Any:
    """Adds the check that quantiles that are given in a tensor lie between 0 and 1."""
    if isinstance(q, TensorVariable) and q.meta.device.type == "cpu":
        clamped = space.apply(torch.clamp, q, ConstantVariable(0), ConstantVariable(1))
        space.apply(torch._assert_async, space.apply(torch.all, space.apply(torch.eq, q, clamped)))
    return record_operator(space, function, [input, q, *args], named)


@models_each(
    *(getattr(_nn, f"upsample_nearest{rank}d") for rank in (1, 2, 3)),
    *(getattr(_nn, f"_upsample_nearest_exact{rank}d") for rank in (1, 2, 3)),
    *(_nn.upsample_linear1d, _nn.upsample_bilinear2d, _nn.upsample_bicubic2d, _nn.upsample_trilinear3d),
)
def _resize(space: GraphSpace, function: Any, /, input: Realised, size: Realised, *args: Realised) -> VariableTracker:
    """Breaks where only eager's kernel gives eager's result.

    Some of its kernels ignore a scale under which a side keeps its size or doubles, and no compiler knows which.
    """
    if isinstance(input, TensorVariable) and input.meta.dtype is torch.uint8 and "nearest" not in function.__name__:
        raise GraphBreak(reasons.EAGER_KERNEL, operator=function.__name__, cause="it blends bytes in fixed point")
    if isinstance(input, TensorVariable) and size is NONE and args:
        for side, scale in zip(input.meta.shape[2:], plain_value(space, args[-1]), strict=False):
            for factor in (1, 2):
                # The side comes out as `factor` times its size if the rest of the scale adds less than one element.
                if factor < scale < factor + 1 and _is_below(space, side, math.ceil(1 / (scale - factor))):
                    raise GraphBreak(
                        reasons.EAGER_KERNEL, operator=function.__name__, cause="its kernel picks the scale"
                    )
    return record_operator(space, function, [input, size, *args])


@models_each(torch.ldexp, TensorBase.ldexp)
def _ldexp(space: GraphSpace, function: Any, /, input: Realised, other: Realised, **named: Realised) -> VariableTracker:
    if isinstance(input, TensorVariable) and isinstance(other, TensorVariable):
        if other.meta.dtype.is_floating_point and other.meta.dtype != input.meta.dtype:
            raise GraphBreak(reasons.EAGER_KERNEL, operator="ldexp", cause="its fake kernel gives another dtype")
    return record_operator(space, function, [input, other], named)


def _is_below(space: GraphSpace, size: Any, bound: int) -> bool:
    if type(size) is int or not space.sizes.is_known_ahead(size):
        return type(size) is not int or size < bound
    return bool(symint_of(size, space.sizes.env) < bound)
