"""Reads and changes the autograd state of real tensors, and helps with `torch.utils.checkpoint`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils import checkpoint as torchs

from tracer.ir.aliasing import storage_id


def attribute_of(tensor: torch.Tensor, name: str) -> Any:
    """Reads an attribute, bypassing any `__torch_function__`."""
    with torch._C.DisableTorchFunction():
        return getattr(tensor, name)


def set_data(tensor: torch.Tensor, values: torch.Tensor) -> None:
    with torch._C.DisableTorchFunction():
        tensor.data = values


def history_of(tensor: torch.Tensor) -> Any:
    """The node of the autograd graph that the tensor's gradient goes to."""
    if tensor.grad_fn is not None:
        return tensor.grad_fn
    with torch.inference_mode(False):
        return torch.autograd.graph.get_gradient_edge(tensor).node


def is_plain_leaf(tensor: Any) -> bool:
    """Whether all that a backward pass does at this tensor is to store its gradient."""
    if not tensor.is_leaf or tensor._backward_hooks or tensor._post_accumulate_grad_hooks:
        return False
    # A node that accumulates the gradient holds the tensor. So with one holder there is no node, and no hook on it.
    return not tensor.requires_grad or tensor._use_count() == 1 or not _may_have_hooked_accumulator(tensor)


def _may_have_hooked_accumulator(tensor: torch.Tensor) -> bool:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return True  # The hooks of DistributedDataParallel are in C++, where they can't be seen.
    node = history_of(tensor)
    for register in (node.register_hook, node.register_prehook):
        with register(print) as handle:
            if len(handle.hooks_dict_ref()) > 1:
                return True
    return False


def ends_recomputation(error: BaseException) -> bool:
    """Whether this is the error by which a checkpoint around the traced code stops recomputing, inside an operator."""
    return (type(error).__module__, type(error).__name__) == ("torch.utils.checkpoint", "_StopRecomputationError")


def warn_of_default_reentrancy() -> None:
    """Triggers torch's own warning about a call of `checkpoint` that doesn't pass `use_reentrant`."""
    with torch.enable_grad():
        torchs.checkpoint(len, torch.empty(1, requires_grad=True))


def in_strides(gradients: Sequence[Any], strides: Sequence[Any]) -> list[torch.Tensor | None]:
    """The gradients, with a copy in the place of each that has other strides or an earlier one's memory."""
    laid_out, taken = [], set()
    for gradient, stride in zip(gradients, strides, strict=True):
        if gradient is not None:
            memory = storage_id(gradient)
            if memory in taken or gradient.stride() != tuple(stride):
                gradient = gradient.new_empty_strided(gradient.shape, stride).copy_(gradient)
            taken.add(memory)
        laid_out.append(gradient)
    return laid_out
