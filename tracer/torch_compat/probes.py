"""Looks at real tensors for guards: with no `__torch_function__`, no warning and no wait for a device."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

_C: Any = torch._C
TensorBase = _C.TensorBase


def _key_bits(name: str) -> int:
    key = _C._parse_dispatch_key(name)
    return 0 if key is None else _C.DispatchKeySet(key).raw_repr()


_DENSE = _C.DispatchKeySet(_C.DispatchKey.Dense).raw_repr()
_BACKENDS = _DENSE - 1
_AUTOGRAD = _C.DispatchKeySet(_C.DispatchKey.AutogradFunctionality).raw_repr() | _key_bits("ADInplaceOrView")
_AUTOCAST = sum(
    _key_bits(f"Autocast{backend}")
    for backend in ("CPU", "CUDA", "XPU", "MPS", "HPU", "IPU", "XLA", "MTIA", "MAIA", "PrivateUse1")
)
UNUSUAL_KEYS = (2**64 - 1) & ~(_BACKENDS | _DENSE | _AUTOGRAD | _AUTOCAST)
"""The bits of a dispatch key set that no plain tensor has."""

_OPAQUE_ADDRESSES = ("meta", "mps", "xla", "lazy")


class Description(NamedTuple):
    """The fields of a `TensorLike` guard."""

    dtype: Any
    device: Any
    shape: tuple[int | None, ...]
    stride: tuple[int | None, ...]
    requires_grad: bool
    is_inference: bool


def is_tensor(value: object) -> bool:
    return issubclass(type(value), TensorBase)


def call_without_torch_function(function: Callable[..., Any], *args: Any) -> Any:
    with _C.DisableTorchFunction():
        return function(*args)


def unusual_keys(tensor: torch.Tensor) -> str | None:
    """The dispatch keys that set this tensor apart from a plain, dense one, as in "Conjugate"; or None."""
    keys = _C._dispatch_keys(tensor).raw_repr()
    if keys & _DENSE and not keys & UNUSUAL_KEYS:
        return None
    unusual = _C.DispatchKeySet.from_raw_repr(keys & (UNUSUAL_KEYS | _BACKENDS))
    return str(unusual).removeprefix("DispatchKeySet(").removesuffix(")")


def describe_tensor(tensor: torch.Tensor) -> Description:
    with _C.DisableTorchFunction():
        return Description(
            TensorBase.dtype.__get__(tensor),
            TensorBase.device.__get__(tensor),
            tuple(TensorBase.size(tensor)),
            TensorBase.stride(tensor),
            TensorBase.requires_grad.__get__(tensor),
            TensorBase.is_inference(tensor),
        )


def extents_fit(found: tuple[int | None, ...], wanted: tuple[int | None, ...]) -> bool:
    return len(found) == len(wanted) and all(w is None or f == w for f, w in zip(found, wanted, strict=True))


def matches(tensor: torch.Tensor, description: tuple[Any, ...]) -> bool:
    if unusual_keys(tensor) is not None:
        return False
    found, wanted = describe_tensor(tensor), Description(*description)
    return (
        extents_fit(found.shape, wanted.shape)
        and extents_fit(found.stride, wanted.stride)
        and found._replace(shape=wanted.shape, stride=wanted.stride) == wanted
    )


def memory_range(tensor: torch.Tensor) -> tuple[int, int]:
    """The addresses that a tensor's elements span. A storage with no real address counts as one byte at its own."""
    with _C.DisableTorchFunction():
        storage, shape, stride = TensorBase.untyped_storage(tensor), TensorBase.size(tensor), TensorBase.stride(tensor)
        width, offset = TensorBase.element_size(tensor), TensorBase.storage_offset(tensor)
    if 0 in shape:
        return 0, 0
    if storage.device.type in _OPAQUE_ADDRESSES or not storage.data_ptr():
        return storage._cdata, storage._cdata + 1
    start = storage.data_ptr() + offset * width
    return start, start + width * (1 + sum((size - 1) * step for size, step in zip(shape, stride, strict=True)))


def grad_of(tensor: torch.Tensor) -> torch.Tensor | None:
    with _C.DisableTorchFunction():
        if TensorBase.is_leaf.__get__(tensor):
            return TensorBase.grad.__get__(tensor)
        with warnings.catch_warnings(action="ignore"):
            return TensorBase.grad.__get__(tensor)


def provided_attribute(name: str) -> Callable[[torch.Tensor], Any] | None:
    """The getter of a property that torch defines in C, such as `shape`."""
    if name == "grad":
        return grad_of
    descriptor = vars(TensorBase).get(name)
    return descriptor.__get__ if isinstance(descriptor, type(TensorBase.grad)) else None


class Probes(NamedTuple):
    """The Python functions through which `runtime/native/tensors.c` looks at tensors, in the order that it expects."""

    tensor_type: type = TensorBase
    matches: Callable[..., bool] = matches
    memory_range: Callable[..., tuple[int, int]] = memory_range
    grad_of: Callable[..., Any] = grad_of
    call_without_torch_function: Callable[..., Any] = call_without_torch_function
    size: Any = TensorBase.size
    stride: Any = TensorBase.stride
    storage_offset: Any = TensorBase.storage_offset
