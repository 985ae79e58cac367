"""Describes and builds instances of wrapper subclasses, of which jagged tensors are one kind."""

from __future__ import annotations

import sys
from typing import Any

import torch

from tracer.ir.fake_tensors import meta_of
from tracer.ir.tensor_meta import TensorMeta


def outer_meta(wrapper: torch.Tensor) -> TensorMeta:
    with torch._C.DisableTorchFunction():
        return meta_of(wrapper)


def new_wrapper(cls: Any, size: Any, strides: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.Tensor._make_wrapper_subclass(cls, size, strides=strides, dtype=dtype, device=device)


def jagged_class() -> Any:
    """The class of jagged tensors, or None if the program hasn't imported it."""
    return getattr(sys.modules.get("torch.nested._internal.nested_tensor"), "NestedTensor", None)


def is_plainly_jagged(tensor: Any) -> bool:
    """Whether the rows of a jagged tensor follow each other without gaps, along the first dimension of its values."""
    return tensor._lengths is None and tensor._ragged_idx == 1 and tensor._values.is_contiguous()


def jagged_like(template: Any, values: torch.Tensor) -> torch.Tensor:
    if not values.requires_grad:
        return type(template)(values, template._offsets, _metadata_cache=template._metadata_cache)
    with torch.enable_grad():
        return torch.nested.nested_tensor_from_jagged(
            values, template._offsets, min_seqlen=template._maybe_min_seqlen, max_seqlen=template._maybe_max_seqlen
        )
