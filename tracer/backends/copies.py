"""Copies tensors so that the copies alias each other as the originals do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tracer.ir.aliasing import storage_id


def copy_tensors(values: Sequence[Any], keep_history: bool = False) -> list[Any]:
    """Returns `values` with each tensor replaced by a copy of the same layout.

    With `keep_history`, gradients flow back to the originals. Without, they stop at the copies.
    """
    storages: dict[int, torch.UntypedStorage] = {}
    copies: dict[int, torch.Tensor] = {}
    for value in values:
        if not isinstance(value, torch.Tensor) or id(value) in copies:
            continue
        if value.layout != torch.strided or (keep_history and value.requires_grad):
            with torch.enable_grad():  # A segment that starts inside `no_grad` may still give results with a history.
                copies[id(value)] = value.clone() if keep_history else value.detach().clone()
            continue
        if (memory := storage_id(value)) not in storages:
            storages[memory] = value.untyped_storage().clone()
        copies[id(value)] = _laid_out_like(value, storages[memory])
    return [copies.get(id(value), value) for value in values]


def _laid_out_like(tensor: torch.Tensor, storage: torch.UntypedStorage) -> torch.Tensor:
    with torch.inference_mode(tensor.is_inference()):
        copy = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        copy.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
        torch._C._set_conj(copy, tensor.is_conj())
        torch._C._set_neg(copy, tensor.is_neg())
        copy.requires_grad_(tensor.requires_grad)
        return copy if tensor.is_leaf else _WithHistory.apply(copy)


class _WithHistory(torch.autograd.Function):
    """Gives the same memory as a non-leaf tensor, which autograd allows to be changed in place."""

    @staticmethod
    def forward(context: Any, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        return gradient
