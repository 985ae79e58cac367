"""Chooses the kernel for a float32 matrix product on the CPU, and calls it.

The choice follows from the CPU and the operands' sizes and strides. Nothing is timed, so it is the same in every run.
`docs/kernels.md` has the measurements behind it.
"""

from __future__ import annotations

import ctypes
import enum
import functools

import torch
from torch import Tensor

from tracer import _kernels
from tracer.torch_compat.processor import is_amd, vector_bits

_SMALLEST_WEIGHT = 1 << 14
"""With fewer elements, the time goes into the call."""
_SHORTEST_DOT = 256
"""Summing up a vector's lanes would take too large a share of a shorter one."""
_MOST_THIN_ROWS = {256: 96, 512: 24}
"""By the CPU's vector width. Our kernel uses 256 bits, so wider vectors overtake it sooner."""
_LEAST_WORK_FOR_ONEDNN = 1 << 24
"""In multiplications. A call of oneDNN costs 50 µs."""
_FEATURES_WORTH_A_COPY = 512
"""oneDNN copies a left operand whose rows aren't contiguous."""

# This function shares work among torch's threads. It is part of torch's stable C interface.
_PARALLEL_FOR = ctypes.cast(ctypes.CDLL(torch._C.__file__).torch_parallel_for, ctypes.c_void_p).value or 0

thin_product = functools.partial(_kernels.linear, _PARALLEL_FOR)
"""Calls our kernel on sizes and addresses, which it takes on trust."""


class Kernel(enum.Enum):
    BLAS = enum.auto()
    """What eager mode calls."""
    ONEDNN = enum.auto()
    THIN = enum.auto()
    """Ours, in `kernels.c`."""


def choose_kernel(rows: int, depth: int, features: int, left_step: int, right_step: int) -> Kernel:
    """The steps are the operands' strides along the depth."""
    # MKL is tuned for Intel's CPUs. On AMD's it has no kernels for few rows, and leaves AVX-512 unused.
    if not is_amd() or vector_bits() < 256 or depth * features < _SMALLEST_WEIGHT:
        return Kernel.BLAS
    if left_step == right_step == 1 and rows <= _MOST_THIN_ROWS[vector_bits()] and depth >= _SHORTEST_DOT:
        return Kernel.THIN
    is_large = rows > _MOST_THIN_ROWS[512] and rows * depth * features >= _LEAST_WORK_FOR_ONEDNN
    # With AVX2, oneDNN is ahead only for the layout of `nn.Linear`.
    suits = left_step == right_step == 1
    suits |= vector_bits() == 512 and (left_step == 1 or features >= _FEATURES_WORTH_A_COPY)
    is_enabled = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    return Kernel.ONEDNN if is_large and suits and is_enabled else Kernel.BLAS


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left @ right + bias`, contiguous. The operands are float32 matrices, and the bias is a contiguous row."""
    (rows, depth), features = left.shape, right.shape[1]
    (row_step, left_step), (right_step, feature_step) = left.stride(), right.stride()
    kernel = choose_kernel(rows, depth, features, left_step, right_step)
    if kernel is Kernel.THIN:
        out = left.new_empty((rows, features))
        operands = left.data_ptr(), row_step, right.data_ptr(), feature_step, 0 if bias is None else bias.data_ptr()
        thin_product(rows, depth, features, *operands, out.data_ptr())
        return out
    # For a weight with gaps between its rows, oneDNN has only its reference kernel.
    if kernel is Kernel.ONEDNN and (right_step, feature_step) in ((1, depth), (features, 1)):
        return torch.ops.mkldnn._linear_pointwise.default(left, right.t(), bias, "none", [], "")
    return torch.mm(left, right) if bias is None else torch.addmm(bias, left, right)
