"""The global and per-thread settings of torch that change what an operator does."""

from __future__ import annotations

from typing import NamedTuple

import torch

AUTOCAST_DEVICES = ("cpu", "cuda")


class Modes(NamedTuple):
    grad: bool
    inference: bool
    autocast: tuple[torch.dtype | None, ...]
    """For each of AUTOCAST_DEVICES, the dtype that it casts to, or None where autocast is off."""
    default_dtype: torch.dtype
    function_modes: int
    """How many torch function modes are active. `torch.set_default_device` is one."""
    subclasses: bool
    """Whether the `__torch_function__` of tensor subclasses is honoured."""
    foreign: bool
    """Whether a dispatch mode, a `torch.func` transform, forward AD or the JIT tracer is active."""
    numerics: tuple[object, ...]
    """Settings that compiled kernels depend on: determinism, TF32, the number of threads."""


def current_modes() -> Modes:
    return Modes(
        grad=torch.is_grad_enabled(),
        inference=torch.is_inference_mode_enabled(),
        autocast=tuple(torch.get_autocast_dtype(d) if torch.is_autocast_enabled(d) else None for d in AUTOCAST_DEVICES),
        default_dtype=torch.get_default_dtype(),
        function_modes=torch._C._len_torch_function_stack(),
        subclasses=torch._C._is_torch_function_enabled(),
        foreign=bool(
            torch._C._len_torch_dispatch_stack()
            or torch._C._are_functorch_transforms_active()
            or torch._C._is_tracing()
            or torch.autograd.forward_ad._current_level >= 0
        ),
        numerics=(torch._C._get_deterministic_algorithms(), torch.get_num_threads()),
    )
