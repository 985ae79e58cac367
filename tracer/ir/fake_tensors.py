"""Converts between metadata records and the fake tensors on which operators are tried out."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

from tracer.ir.tensor_meta import Size, TensorMeta
from tracer.torch_compat.modes import saved_tensor_hooks_hidden

if TYPE_CHECKING:
    from torch.fx.experimental.symbolic_shapes import ShapeEnv


def size_of(value: int | torch.SymInt) -> Size:
    if isinstance(value, int):
        return value
    expression = value.node.expr
    return int(expression) if expression.is_number else expression


def symint_of(size: Size, env: ShapeEnv) -> Any:
    if type(size) is int:
        return size
    hint = size.xreplace(env.backed_var_to_val)
    return env.create_symintnode(size, hint=int(hint) if isinstance(hint, int) or hint.is_number else None)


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
    """A new fake tensor that shares memory with no other, and is no view as far as autograd knows.

    It adds no guard, and does not depend on the modes that are active.
    """
    symbolic = any(type(size) is not int for size in (*meta.shape, *meta.stride, meta.offset))
    env: Any = mode.shape_env
    with (
        env.suppress_guards() if symbolic else contextlib.nullcontext(),
        torch._C.DisableTorchFunction(),
        torch._C._InferenceMode(meta.is_inference),  # This also sets grad mode, to the opposite.
    ):
        with torch._C._DisableTorchDispatch():
            fake = FakeTensor(mode, _on_meta_device(meta, env), meta.device)
        if meta.requires_grad:
            fake.requires_grad_()
            if not meta.is_leaf:
                return torch._C._functions.DelayedError("a stand-in for a tensor's history", 1)(fake)
    return fake


@contextlib.contextmanager
def faked(values: Sequence[Any]) -> Iterator[list[Any]]:
    """Enters a new fake mode, and yields `values` with fakes for their tensors. Saved-tensor hooks are hidden."""
    env = importlib.import_module("torch.fx.experimental.symbolic_shapes").ShapeEnv()
    mode = FakeTensorMode(shape_env=env, allow_non_fake_inputs=True, static_shapes=True)
    fakes = [mode.from_tensor(value) if isinstance(value, torch.Tensor) else value for value in values]
    with mode, saved_tensor_hooks_hidden():
        yield fakes


def _on_meta_device(meta: TensorMeta, env: ShapeEnv) -> torch.Tensor:
    shape = [symint_of(size, env) for size in meta.shape]
    stride = [symint_of(size, env) for size in meta.stride]
    tensor = torch.empty_strided(shape, stride, dtype=meta.dtype, device="meta")
    if meta.offset != 0:
        offset = symint_of(meta.offset, env)
        length = offset + tensor.untyped_storage().nbytes() // meta.dtype.itemsize
        tensor = torch.empty_strided([length], [1], dtype=meta.dtype, device="meta").as_strided(shape, stride, offset)
    if meta.is_conj:
        torch._C._set_conj(tensor, True)
    if meta.is_neg:
        torch._C._set_neg(tensor, True)
    return tensor
