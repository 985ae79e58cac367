"""Fake kernels that torch lacks for the operators behind `Beta`, `Dirichlet` and `Binomial`."""

from __future__ import annotations

import torch

_library = torch.library.Library("aten", "IMPL", "Meta")


def _like_broadcast(*operands: object, **options: object) -> torch.Tensor:
    tensors = [operand for operand in operands if isinstance(operand, torch.Tensor)]
    return tensors[0].new_empty(torch.broadcast_shapes(*(tensor.shape for tensor in tensors)))


for _name in ("_sample_dirichlet", "_dirichlet_grad", "binomial"):
    if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{_name}", "Meta"):
        _library.impl(_name, _like_broadcast)
