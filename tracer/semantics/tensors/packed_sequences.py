"""Models of packing and padding sequences. Torch's kernels read sizes out of a tensor's memory, so these use masks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from tracer.semantics.registry import models
from tracer.semantics.space import CallSpace, NotModelled, Raised
from tracer.variables import TensorVariable, VariableTracker


def _unless_it_raises(space: CallSpace, polyfill: Callable[..., Any], *args: VariableTracker) -> VariableTracker:
    """Traces a polyfill. If it raises, the call isn't modelled, so that torch's own kernel raises the error."""
    try:
        return space.apply(polyfill, *args)
    except Raised:
        raise NotModelled from None


@models(torch._pack_padded_sequence)
def _pack(
    space: CallSpace, padded: TensorVariable, lengths: TensorVariable, batch_first: VariableTracker
) -> VariableTracker:
    meta = lengths.meta
    if len(padded.meta.shape) < 2 or (len(meta.shape), meta.dtype, meta.device.type) != (1, torch.int64, "cpu"):
        raise NotModelled
    return _unless_it_raises(space, _packed, padded, lengths, batch_first)


def _packed(padded: torch.Tensor, lengths: torch.Tensor, batch_first: bool) -> tuple[torch.Tensor, torch.Tensor]:
    padded = padded.transpose(0, 1) if batch_first else padded
    steps, count = padded.shape[:2]
    torch._check(len(lengths) == count and padded.numel() > 0)
    torch._check(((lengths[:-1] >= lengths[1:]).all() & (lengths[-1] > 0) & (lengths[0] <= steps)).item())
    is_present = torch.arange(steps, device="cpu")[:, None] < lengths
    batch_sizes = is_present.sum(1)
    return padded[is_present.to(padded.device)], batch_sizes[batch_sizes > 0]


@models(torch._pad_packed_sequence)
def _pad(
    space: CallSpace, data: TensorVariable, batch_sizes: TensorVariable, *options: VariableTracker
) -> VariableTracker:
    return _unless_it_raises(space, _padded, data, batch_sizes, *options)


def _padded(
    data: torch.Tensor, batch_sizes: torch.Tensor, batch_first: bool, padding: float, total_length: int
) -> tuple[torch.Tensor, torch.Tensor]:
    steps, count = batch_sizes.size(0), int(batch_sizes[0])
    torch._check(count > 0)
    torch._check(total_length >= steps)
    is_present = torch.arange(count, device="cpu") < batch_sizes[:, None]
    step, sequence = is_present.to(data.device).nonzero().unbind(1)
    torch._check(step.size(0) == data.size(0))
    padded = data.new_full((total_length, count, *data.shape[1:]), padding).index_put((step, sequence), data)
    return padded.transpose(0, 1) if batch_first else padded, is_present.sum(0)
