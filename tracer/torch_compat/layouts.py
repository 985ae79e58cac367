"""The strides that eager's kernels give, for the operators whose fake kernels give others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._prims_common import compute_elementwise_output_strides, is_contiguous_or_false, suggest_memory_format

_ELEMENTWISE = ("copysign", "div", "floor_divide", "xlogy", "special_xlog1py")
_IN_THE_INPUTS_FORMAT_ON_CPU = (
    *("reflection_pad2d", "reflection_pad3d", "replication_pad2d", "replication_pad3d", "max_unpool2d"),
    *("channel_shuffle", "native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_functional"),
    *("_native_batch_norm_legit_no_training", "_batch_norm_with_update", "_batch_norm_with_update_functional"),
)
_CONTIGUOUS = ("normal",)
_MISJUDGED = frozenset({*_ELEMENTWISE, *_IN_THE_INPUTS_FORMAT_ON_CPU, *_CONTIGUOUS})


def may_be_misjudged(op: OpOverload) -> bool:
    return op._opname in _MISJUDGED and not any(each.is_out for each in op._schema.arguments)


def true_strides(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> Sequence[Any] | None:
    """Those of the first result. None if the fake kernel's are right, as they are for contiguous operands."""
    if not may_be_misjudged(op):
        return None
    tensors = [each for each in args if isinstance(each, Tensor)]
    first = result if isinstance(result, Tensor) else result[0]
    if all(map(is_contiguous_or_false, tensors)):
        return None
    if op._opname in _ELEMENTWISE:
        if op._opname == "div" and kwargs.get("rounding_mode") is None:
            return None
        return compute_elementwise_output_strides(*(each.expand(first.shape) for each in tensors))
    if op._opname in _CONTIGUOUS:
        layout = torch.contiguous_format
    elif first.device.type != "cpu" or is_contiguous_or_false(tensors[0]):
        return None
    elif op._opname.endswith("2d") and first.dim() != 4 or op._opname.endswith("3d") and first.dim() != 5:
        layout = torch.contiguous_format
    else:
        layout = suggest_memory_format(tensors[0])
    return torch.empty_like(first, memory_format=layout).stride()
