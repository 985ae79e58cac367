"""Helpers for real tensors: which kinds a graph can hold, marks on dimensions, storages and NumPy views."""

from __future__ import annotations

from typing import Any

import torch

PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)


def unusual_kind(tensor: torch.Tensor) -> str:
    """What keeps this tensor out of graphs, or "" for a dense one."""
    with torch._C.DisableTorchFunction():
        if tensor.is_nested:
            return "nested"
        if tensor.is_quantized:
            return "quantized"
        if tensor.layout != torch.strided:
            return "mkldnn" if tensor.is_mkldnn else "sparse"
        if torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python):
            return "`__torch_dispatch__`"
        if torch._C._functorch.is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(tensor):
            return "transformed"
        if tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor():
            return "lazily conjugated or negated"
    return ""


def has_python_dispatch(tensor: torch.Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def marked_dimensions(tensor: torch.Tensor) -> dict[int, bool]:
    """True for each dimension marked as dynamic and False for each marked as static, by us or by torch's functions."""
    state = tensor.__dict__
    if not state:
        return {}
    marks = dict.fromkeys(state.get("_dynamo_static_indices", ()), False)
    for name in ("_dynamo_dynamic_indices", "_dynamo_weak_dynamic_indices"):
        marks |= dict.fromkeys(state.get(name, ()), True)
    return marks


def mark_dimensions(tensor: torch.Tensor, dimensions: set[int], dynamic: bool) -> None:
    """Marks dimensions as dynamic or static. The marks are torch's own, so they mean the same to `torch.compile`."""
    for name, wanted in (("_dynamo_weak_dynamic_indices", dynamic), ("_dynamo_static_indices", not dynamic)):
        marked = tensor.__dict__.get(name, set())
        tensor.__dict__[name] = marked | dimensions if wanted else marked - dimensions
    if not dynamic:
        tensor.__dict__.get("_dynamo_dynamic_indices", set()).difference_update(dimensions)


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage:
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def address_of(tensor: torch.Tensor) -> int:
    with torch._C.DisableTorchFunction():
        return tensor.data_ptr()


def array_of(tensor: torch.Tensor, writeable: bool) -> Any:
    with torch._C.DisableTorchFunction():
        array = tensor.numpy()
    if not writeable:
        array.flags.writeable = False
    return array


def scalar_of(tensor: torch.Tensor) -> Any:
    return array_of(tensor, True)[()]


def fills_storage(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and tensor.untyped_storage().nbytes() == tensor.nbytes
