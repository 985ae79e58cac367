"""Asks eager's kernels which strides they give. For permuted operands, fake kernels often give others."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dispatch.python import no_python_dispatcher
from torch._ops import OpOverload
from torch._prims_common import is_contiguous_or_false
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from tracer.ir.operator_facts import family_of, may_draw

Order = tuple[int, ...]
"""The dimensions of a dense tensor, from the outermost in memory to the innermost."""

_TRUSTED = frozenset(
    """mm bmm addmm baddbmm convolution convolution_backward cat stack _to_copy _unsafe_view copy _softmax _log_softmax
    native_layer_norm sum mean amax amin index embedding gather empty_like zeros_like ones_like full_like new_empty
    new_zeros new_ones new_full new_empty_strided constant_pad_nd slice_scatter select_scatter as_strided_scatter
    diagonal_scatter lift_fresh_copy""".split()
)
"""Common operators whose fake kernels give the right strides, as those of views and most pointwise operators do."""
_MISJUDGED_POINTWISE = ("copysign", "xlogy", "special_xlog1py", "native_dropout_backward")
_NOT_FOR_ZEROS = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output, torch.Tag.inplace_view}


class _StandIn(NamedTuple):
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    def make(self) -> Tensor:
        length = 1 + sum((size - 1) * step for size, step in zip(self.shape, self.stride, strict=True) if size)
        return torch.zeros(length, dtype=self.dtype, device=self.device).as_strided(self.shape, self.stride)


def fake_strides_may_differ(op: OpOverload, args: Sequence[Any]) -> bool:
    """Whether the fake kernel may give other strides than the real one for these arguments."""
    tensors = (each for each in tree_leaves(args) if isinstance(each, Tensor))
    return _is_untrusted(op) and not all(
        each.layout != torch.strided or is_contiguous_or_false(each) for each in tensors
    )


@functools.cache
def _is_untrusted(op: OpOverload) -> bool:
    name, returns = family_of(op), op._schema.returns
    if op.namespace != "aten" or name in _TRUSTED or "attention" in name or not _NOT_FOR_ZEROS.isdisjoint(op.tags):
        return False
    if not returns or any(each.alias_info for each in returns) or op._opname.startswith("_foreach"):
        return False
    is_pointwise = torch.Tag.pointwise in op.tags and op is not torch.ops.aten.div.Tensor_mode
    return name in _MISJUDGED_POINTWISE or not is_pointwise


def eager_dim_orders(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> dict[int, Order]:
    """The real kernel's order for each leaf of the fake `result` that has another, by the leaf's position."""
    if not fake_strides_may_differ(op, args):
        return {}
    leaves, structure = tree_flatten((args, kwargs))
    try:
        orders = _real_orders(op, tuple(map(_stand_in, leaves)), structure)
    except Exception:  # The operator refuses zeros, or a size depends on data.
        return {}
    pairs = enumerate(zip(tree_leaves(result), orders, strict=False))
    return {at: order for at, (fake, order) in pairs if order is not None and not has_order(fake, order)}


def order_of(tensor: Tensor) -> Order:
    return tuple(sorted(range(tensor.dim()), key=lambda dim: -_hint(tensor.stride(dim), default=2**62)))


def has_order(tensor: Tensor, order: Order) -> bool:
    """Whether the tensor is laid out in this order. Dimensions of size 1 may lie anywhere."""
    if tensor.dim() != len(order):
        return True
    wide = {dim for dim, size in enumerate(tensor.shape) if _hint(size, default=2) > 1}
    return [dim for dim in order_of(tensor) if dim in wide] == [dim for dim in order if dim in wide]


def in_order(tensor: Tensor, order: Order) -> Tensor:
    """A copy of the tensor that is laid out in this order, and is no view."""
    dense = tensor.permute(order).clone(memory_format=torch.contiguous_format)
    return dense.permute([order.index(dim) for dim in range(len(order))]).clone()


def _hint(size: Any, default: int | None = None) -> Any:
    if not isinstance(size, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        return size
    if not size.node.has_hint() and default is None:
        raise ValueError("the size depends on data")
    return size.node.hint if size.node.has_hint() else default


def _stand_in(value: Any) -> Hashable:
    if not isinstance(value, Tensor):
        return _hint(value)
    return _StandIn(tuple(map(_hint, value.shape)), tuple(map(_hint, value.stride())), value.dtype, value.device)


@functools.lru_cache(maxsize=4096)
def _real_orders(op: OpOverload, leaves: tuple[Hashable, ...], structure: Any) -> list[Order | None]:
    devices = {each.device for each in leaves if isinstance(each, _StandIn)}
    with (
        _disable_current_modes(),
        no_python_dispatcher(),
        torch._C._DisableAutocast(),
        torch._C._DisableFuncTorch(),
        torch._C.DisableTorchFunction(),
        warnings.catch_warnings(action="ignore"),
    ):
        args, kwargs = tree_unflatten(
            [each.make() if isinstance(each, _StandIn) else each for each in leaves], structure
        )
        if may_draw(op):
            if not any(each.name == "generator" for each in op._schema.arguments):
                return []
            kwargs["generator"] = torch.Generator(devices.pop())
        results = tree_leaves(op(*args, **kwargs))
        return [order_of(each) if isinstance(each, Tensor) and each.numel() else None for each in results]


def convolves_channels_first(pair: Sequence[torch.Tensor]) -> bool:
    """Whether a convolution's input has symbolic sizes, and neither it nor the weight could be channels-last."""
    data, weight = pair
    if not data._has_symbolic_sizes_strides or (data.dtype, data.device) != (weight.dtype, weight.device):
        return False
    # A 1-d convolution makes its input contiguous.
    return all(map(_has_channels_first, pair[data.dim() == 3 :]))


def _has_channels_first(tensor: torch.Tensor) -> bool:
    channel, last = tensor.stride(1), tensor.stride(-1)
    is_pointwise = all(statically_known_true(size == 1) for size in tensor.shape[2:])
    return statically_known_true(last == 1) and (is_pointwise or statically_known_true(channel > 1))
