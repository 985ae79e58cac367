"""What an operator does besides giving a result: whether it writes, draws, fails or talks to other processes.

The facts come from the operator's schema and tags, and from the lists here. They fail closed: an ATen operator that no
list names may fail, and an operator that isn't torch's may do anything.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload, OpOverloadPacket
from torch.fx import Node


class Facts(NamedTuple):
    """What a call does besides giving a result. A node's `meta["facts"]` combines those of all its ATen operators."""

    draws: bool = False
    """Whether it takes numbers from a random generator."""
    may_fail: bool = False
    """Whether it can raise though it has worked on fake tensors."""
    exchanges: bool = False
    """Whether it talks to other processes."""
    is_custom: bool = False
    """Whether a program or a library has defined it, so that it may have any effect."""

    @classmethod
    def of_all(cls, facts: Iterable[Facts]) -> Facts:
        return cls(*map(any, zip(*facts, strict=True)))


class IndexRange(NamedTuple):
    """An operator fails unless all values of `indices` are from `low` up to but not including `high`, or `ignored`."""

    indices: Tensor
    low: Any
    high: Any
    ignored: int | None = None


_TORCHS_NAMESPACES = ("aten", "prims", "prim", "profiler", "inductor", "mkldnn", "mkl", "onednn")
_EXCHANGE_NAMESPACES = ("_c10d_functional", "_c10d_functional_autograd", "c10d_functional", "_dtensor")

_NEVER_FAIL = frozenset(
    """
    arange empty empty_like empty_permuted empty_strided eye full full_like linspace new_empty new_empty_strided
    new_full new_ones new_zeros ones ones_like scalar_tensor zeros zeros_like _efficientzerotensor hann_window
    hamming_window tril_indices triu_indices

    _to_copy _unsafe_view _reshape_copy copy fill zero lift lift_fresh_copy resize resize_as set _local_scalar_dense
    as_strided_scatter diagonal_scatter select_scatter slice_scatter unsafe_split unsafe_split_with_sizes cat stack flip
    roll repeat tril triu diag_embed constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d pixel_shuffle pixel_unshuffle im2col complex polar
    sym_size sym_stride sym_numel sym_storage_offset sym_is_contiguous is_contiguous is_same_size is_pinned
    _has_same_storage_numel sym_constrain_range_for_size _assert_tensor_metadata

    floor_divide hardswish glu _prelu_kernel log_sigmoid log_sigmoid_forward lshift rshift ilshift irshift

    all any amax amin aminmax argmax argmin max min sum nansum mean prod std var std_mean var_mean logsumexp norm
    linalg_vector_norm count_nonzero cumsum cumprod cummax cummin logcumsumexp sort topk median nanmedian nonzero
    masked_select trace

    mm bmm addmm baddbmm addmv mv dot _addmm_activation _int_mm _scaled_mm convolution _convolution
    _fft_c2c _fft_c2r _fft_r2c mkldnn_rnn_layer

    _softmax _log_softmax _safe_softmax native_layer_norm native_group_norm _fused_rms_norm _weight_norm_interface
    batch_norm native_batch_norm cudnn_batch_norm miopen_batch_norm _native_batch_norm_legit
    _native_batch_norm_legit_no_training _batch_norm_with_update _batch_norm_no_update

    avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d max_pool2d_with_indices max_pool3d_with_indices
    upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d

    mse_loss smooth_l1_loss huber_loss binary_cross_entropy_with_logits

    _scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu _fused_sdp_choice
    _scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention

    rand randn randint randperm rand_like randn_like randint_like uniform exponential native_dropout

    _unsafe_index _unsafe_index_put _unsafe_masked_index _unsafe_masked_index_put_accumulate
    _amp_foreach_non_finite_check_and_unscale _amp_update_scale
    """.split()
)
"""Operators that don't fail once they have worked on fake tensors, but for the cases that `checks_values` tests.

Views and pointwise operators are known by their tags. A name stands for its in-place and foreach forms too.
"""

_ONLY_FAIL_ON_TENSOR_PARAMETERS = ("bernoulli", "normal")
_DIVISIONS = ("div", "floor_divide", "remainder", "fmod")
_NEED_AN_ELEMENT = ("max", "min", "aminmax", "linalg_vector_norm")
"""Reductions that fail on an empty tensor, which their fake kernels don't check."""
_UPDATE_STATISTICS = ("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm")
"""Operators that write to the running mean and variance, though their schemas don't say so."""

_INDEX_ALONG_A_DIMENSION = ("gather", "scatter", "scatter_add", "scatter_reduce", "index_select", "index_add")
_INDEX_ALONG_A_DIMENSION += ("index_copy", "index_fill")  # type: ignore[assignment]
_INDEX_EACH_DIMENSION = ("index", "index_put", "_index_put_impl")
_INDEX_CLASSES = ("nll_loss_forward", "nll_loss2d_forward", "nll_loss", "nll_loss2d")
_INDEXING = frozenset({*_INDEX_ALONG_A_DIMENSION, *_INDEX_EACH_DIMENSION, *_INDEX_CLASSES, "embedding"})


def namespace_of(target: Any) -> str | None:
    """The namespace of an operator, or None if the target is no operator."""
    return str(target).partition(".")[0] if isinstance(target, (OpOverload, OpOverloadPacket)) else None


def is_exchange(target: Any) -> bool:
    return namespace_of(target) in _EXCHANGE_NAMESPACES


def is_custom(target: Any) -> bool:
    return namespace_of(target) not in (None, *_TORCHS_NAMESPACES, *_EXCHANGE_NAMESPACES)


def may_draw(target: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())


@functools.cache
def family_of(op: OpOverload) -> str:
    """The name that the forms of one operator share: `add` for `add_`, `_foreach_add` and `add.out` alike."""
    name = op._opname.removeprefix("_foreach_").removesuffix("_functional")
    return name.strip("_") if name.startswith("__") else name.removesuffix("_")


def arguments_of(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A call's arguments by their names in the schema, defaults included."""
    parameters = op._schema.arguments
    defaults = {each.name: each.default_value for each in parameters}
    return {**defaults, **dict(zip((each.name for each in parameters), args, strict=False)), **kwargs}


def facts_of_call(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Facts:
    """The facts of one call. The arguments may be real or fake, since the data in tensors isn't read."""
    if is_exchange(op):
        return Facts(exchanges=True)
    if is_custom(op):
        return Facts(draws=may_draw(op), may_fail=True, is_custom=True)
    if op.namespace != "aten":
        return Facts()
    return Facts(draws=_draws(op, args, kwargs), may_fail=family_of(op) in _INDEXING or checks_values(op, args, kwargs))


def facts_of_node(node: Node) -> Facts:
    """The facts of a node. All are false if it calls no operator, as in arithmetic on sizes."""
    return node.meta.get("facts") or Facts(exchanges=is_exchange(node.target), is_custom=is_custom(node.target))


def _draws(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if not may_draw(op) or op._opname == "_fused_sdp_choice":
        return False
    return arguments_of(op, args, kwargs).get("dropout_p") != 0


def checks_values(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether an ATen operator may fail for another reason than an index that `index_ranges` describes."""
    family = family_of(op)
    if family in _ONLY_FAIL_ON_TENSOR_PARAMETERS:
        return op._overloadname not in ("float", "p", "float_float") and op._opname not in (
            "normal_",
            "normal_functional",
        )
    if not _is_listed(op):
        return True
    if family in _NEED_AN_ELEMENT and any(_depends_on_data(size) for each in _tensors(args[:1]) for size in each.shape):
        return True
    if family in _DIVISIONS and _may_divide_by_zero(op, args, kwargs):
        return True
    if family in _INDEX_EACH_DIMENSION and any(each is not None and each.element_size() == 1 for each in args[1]):
        # There must be one value, or as many as a mask has true entries.
        return family != "index" and not all(type(size) is int and size == 1 for size in args[2].shape)
    return _has_number_out_of_range(op, args, kwargs)


@functools.cache
def _is_listed(op: OpOverload) -> bool:
    """Whether the lists above or the operator's tags cover it. A backward operator is as safe as its forward one."""
    family = family_of(op)
    forward = family.partition("_backward")[0].removesuffix("_dense")
    if op.is_view or not {torch.Tag.view_copy, torch.Tag.inplace_view, torch.Tag.pointwise}.isdisjoint(op.tags):
        return family != "equal"
    if {family, forward} & (_NEVER_FAIL | _INDEXING):
        return True
    packet = getattr(torch.ops.aten, forward, None)
    overloads = (getattr(packet, name) for name in packet.overloads()) if isinstance(packet, OpOverloadPacket) else ()
    return any(torch.Tag.pointwise in each.tags or each.is_view for each in overloads)


def _depends_on_data(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.has_hint()


def _may_divide_by_zero(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if family_of(op) == "div" and kwargs.get("rounding_mode") is None:
        return False
    if any(each.is_floating_point() or each.is_complex() for each in _tensors(args[:2])):
        return False
    return not isinstance(args[1], float) and (type(args[1]) is not int or args[1] in (0, -1))


def _has_number_out_of_range(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Some kernels refuse a Python number that the tensor's dtype can't hold, and others wrap it around."""
    parameters = _number_parameters(op)
    given = [args[at] if at < len(args) else kwargs.get(name) for at, name in parameters]
    numbers = [each for each in given if isinstance(each, (int, float, torch.SymInt)) and type(each) is not bool]
    if not numbers:
        return False
    dtypes = {kwargs["dtype"]} if kwargs.get("dtype") else {each.dtype for each in _tensors(args)}
    return not all(_fits(number, dtype) for number in numbers for dtype in dtypes)


@functools.cache
def _number_parameters(op: OpOverload) -> list[tuple[int, str]]:
    """The parameters that take a value rather than a size or a dimension. A number may stand for a tensor."""
    kinds = ("number", "Optional[number]", "Tensor")
    return [(at, each.name) for at, each in enumerate(op._schema.arguments) if str(each.type) in kinds]


def _fits(number: Any, dtype: torch.dtype) -> bool:
    if dtype is torch.bool or dtype.is_complex:
        return dtype.is_complex or not isinstance(number, torch.SymInt)
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    if isinstance(number, torch.SymInt):
        return limits.max >= 2**31 - 1
    return limits.min <= number <= limits.max or (dtype.is_floating_point and not math.isfinite(number))


def index_ranges(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[IndexRange]:
    """The bounds that an ATen operator checks its indices against."""
    family = family_of(op)
    if op.namespace != "aten" or family not in _INDEXING:
        return []
    given = arguments_of(op, args, kwargs)
    if family == "embedding":
        return [IndexRange(given["indices"], 0, given["weight"].shape[0])]
    data = args[0]
    if family in _INDEX_CLASSES:
        return [IndexRange(given["target"], 0, data.shape[data.dim() > 1], given["ignore_index"])]
    if family in _INDEX_ALONG_A_DIMENSION:
        size = data.shape[given["dim"]] if data.dim() else 1
        return [IndexRange(given["index"], -size if family == "index_fill" else 0, size)]
    ranges, dim = [], 0
    for indices in args[1]:
        is_mask = indices is not None and indices.element_size() == 1
        if indices is not None and not is_mask:
            ranges.append(IndexRange(indices, -data.shape[dim], data.shape[dim]))
        dim += indices.dim() if is_mask else 1
    return ranges


def are_within(indices: Tensor, low: Any, high: Any, ignored: int | None = None) -> Tensor:
    """The test of an IndexRange, as a 0-d tensor."""
    inside = (indices >= low) & (indices < high)
    return (inside if ignored is None else inside | (indices == ignored)).all()


def written_by(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
    """The arguments that the call changes in place."""
    if op._opname in _UPDATE_STATISTICS and args[5]:
        return list(_tensors(args[3:5]))
    if not op._schema.is_mutable:
        return []
    given = arguments_of(op, args, kwargs)
    parameters = (each for each in op._schema.arguments if each.alias_info is not None and each.alias_info.is_write)
    return list(_tensors(given[each.name] for each in parameters))


def _tensors(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from _tensors(value)


@functools.cache
def is_composite(op: Any) -> bool:
    """Whether torch defines it only in terms of other operators."""
    name, has_kernel = op.name(), torch._C._dispatch_has_kernel_for_dispatch_key
    return torch._C._dispatch_has_kernel(name) and has_kernel(name, "CompositeImplicitAutograd")
