"""Works on small CPU tensors ahead of the graph. Guards call these functions, so they change nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from tracer.support.objects import call_by_names


def has_its_own_memory(tensor: torch.Tensor) -> bool:
    """Whether no other tensor uses this one's storage. The storage's Python object counts as the second user."""
    return torch._C._storage_Use_Count(tensor.untyped_storage()._cdata) <= 2


def indices_are_within(indices: torch.Tensor, low: int, high: int, ignored: int | None) -> bool:
    with torch._C.DisableTorchFunction():
        if ignored is not None:
            indices = indices[indices != ignored]
        if not indices.numel():
            return True
        least, greatest = torch.aminmax(indices)
        return low <= least.item() and greatest.item() < high


def on_copies(function: Callable[..., Any], keywords: tuple[str, ...], *operands: Any) -> tuple[Any, ...]:
    """Calls the function on copies of its tensors. Returns the result, and then the copy of each distinct tensor."""
    copies: dict[int, torch.Tensor] = {}

    def copied(operand: Any) -> Any:
        if isinstance(operand, torch.Tensor):
            return copies[id(operand)] if id(operand) in copies else copies.setdefault(id(operand), operand.clone())
        return type(operand)(map(copied, operand)) if type(operand) in (tuple, list) else operand

    with torch._C.DisableTorchFunction():
        return call_by_names(function, keywords, *copied(operands)), *copies.values()
