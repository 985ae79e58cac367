"""Converts between metadata records and the fake tensors on which operators are tried out."""

from __future__ import annotations

from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv, free_unbacked_symbols

from tracer.torch_compat.metadata import Size, TensorMeta


def size_of(value: int | torch.SymInt) -> Size:
    if type(value) is int:
        return value
    expression = value.node.expr  # type: ignore[union-attr]
    return int(expression) if expression.is_number else expression


def symint_of(size: Size, env: ShapeEnv) -> Any:
    if type(size) is int:
        return size
    hint = None if free_unbacked_symbols(size) else int(size.xreplace(env.backed_var_to_val))
    return env.create_symintnode(size, hint=hint)


def meta_of(tensor: torch.Tensor) -> TensorMeta:
    return TensorMeta(
        tensor.dtype,
        tensor.device,
        tuple(map(size_of, tensor.shape)),
        tuple(map(size_of, tensor.stride())),
        size_of(tensor.storage_offset()),
        tensor.requires_grad,
        tensor.is_leaf,
        tensor.is_inference(),
        tensor.is_conj(),
        tensor.is_neg(),
    )


def fake_of(meta: TensorMeta, mode: FakeTensorMode) -> torch.Tensor:
    """A new fake tensor that shares memory with no other, and is no view as far as autograd knows."""
    env: Any = mode.shape_env
    shape, stride = ([symint_of(size, env) for size in sizes] for sizes in (meta.shape, meta.stride))
    with torch.inference_mode(meta.is_inference), torch.enable_grad():
        fake = torch.empty_strided(shape, stride, dtype=meta.dtype, device="meta")
        if meta.offset != 0:
            offset = symint_of(meta.offset, env)
            span = offset + 1 + sum((size - 1) * step for size, step in zip(shape, stride, strict=True))
            fake = fake.new_empty([torch.sym_max(span, offset)]).as_strided(shape, stride, offset).detach()
        torch._C._set_conj(fake, meta.is_conj)
        torch._C._set_neg(fake, meta.is_neg)
        fake = mode.fake_tensor_converter.from_meta_and_device(mode, fake, meta.device)
        fake.requires_grad_(meta.requires_grad)
        if meta.requires_grad and not meta.is_leaf:
            fake = torch._C._functions.DelayedError("a stand-in for a tensor's history", 1)(fake)  # type: ignore[attr-defined]
    return fake
