"""The global and per-thread settings of torch that change what an operator does."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils._device import DeviceContext

from tracer.torch_compat.user_kernels import overridden_operators

_C: Any = torch._C

AUTOCAST_DEVICES = ("cpu", "cuda", "xpu", "mps", "xla", "hpu", "ipu", "mtia", "maia", "privateuseone")
ALL_ENABLED, SUBCLASSES_DISABLED, ALL_DISABLED = range(3)


class Modes(NamedTuple):
    """A snapshot of torch's settings, which a segment is guarded on. Dynamo calls this the global state."""

    grad: bool
    inference: bool
    autocast: tuple[torch.dtype | None, ...]
    """For each of AUTOCAST_DEVICES, the dtype that it casts to, or None where autocast is off."""
    default_dtype: torch.dtype
    function_modes: int
    """How many torch function modes are active. `torch.set_default_device` is one."""
    function_state: int
    """Whose `__torch_function__` is honoured: ALL_ENABLED, SUBCLASSES_DISABLED or ALL_DISABLED."""
    foreign: bool
    """Whether a dispatch mode, a `torch.func` transform, forward AD or the JIT tracer is active."""
    has_user_kernels: bool
    """Whether the program has put a kernel of its own over one of torch's."""
    numerics: tuple[object, ...]
    """The value of each of NUMERICS: the settings that compiled kernels depend on."""


def function_state() -> int:
    return int(_C._get_torch_function_state())


def set_function_state(state: int) -> None:
    _C._set_torch_function_state(_C._TorchFunctionState(state))


def set_function_modes(*modes: object) -> None:
    """Replaces the stack of torch function modes. The innermost comes last."""
    while _C._len_torch_function_stack():
        _C._pop_torch_function_stack()
    for mode in modes:
        _C._push_on_torch_function_stack(mode)


def set_inference_mode(enabled: bool) -> None:
    """Sets the mode for good. Torch has only a scoped guard, but two that end in the wrong order leave the mode set."""
    grad = torch.is_grad_enabled()
    first, second = _C._InferenceMode(enabled), _C._InferenceMode(enabled)
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    _C._set_grad_enabled(grad)


def autocast_nesting() -> int:
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting()


def set_autocast_nesting(depth: int) -> None:
    change = depth - autocast_nesting()
    for _ in range(abs(change)):
        (torch.autocast_increment_nesting if change > 0 else torch.autocast_decrement_nesting)()


def has_saved_tensor_hooks() -> bool:
    return _C._autograd._top_saved_tensors_default_hooks(True) is not None


def saved_tensor_hooks_hidden() -> contextlib.AbstractContextManager[Any]:
    """Hides any hooks behind a pair that does nothing. With none it adds none, since `torch.func` refuses all hooks."""
    hooks = torch.autograd.graph.saved_tensors_hooks(torch.detach, torch.detach)
    return hooks if has_saved_tensor_hooks() else contextlib.nullcontext()


def attention_order() -> tuple[int, ...]:
    return tuple(_C._get_sdp_priority_order())


def default_devices() -> tuple[str | None, ...]:
    """For each active torch function mode, outermost first, the default device that it sets. None for other kinds."""
    modes = map(_C._get_function_stack_at, range(_C._len_torch_function_stack()))
    return tuple(str(mode.device) if type(mode) is DeviceContext else None for mode in modes)


forward_ad_level = partial(vars(torch.autograd.forward_ad).get, "_current_level")

NUMERICS: dict[str, Callable[[], object]] = {
    "default device": default_devices,
    "number of threads": torch.get_num_threads,
    "deterministic algorithms": _C._get_deterministic_algorithms,
    "deterministic algorithms only warn": _C._get_deterministic_algorithms_warn_only,
    "filling of uninitialized memory": _C._get_deterministic_fill_uninitialized_memory,
    "CUDA matmul precision": partial(_C._get_fp32_precision_getter, "cuda", "matmul"),
    "cuDNN convolution precision": partial(_C._get_fp32_precision_getter, "cuda", "conv"),
    "oneDNN matmul precision": partial(_C._get_fp32_precision_getter, "mkldnn", "matmul"),
    "oneDNN convolution precision": partial(_C._get_fp32_precision_getter, "mkldnn", "conv"),
    "cuBLAS float16 reduction": _C._get_cublas_allow_fp16_reduced_precision_reduction,
    "cuBLAS bfloat16 reduction": _C._get_cublas_allow_bf16_reduced_precision_reduction,
    "cuBLAS float16 accumulation": _C._get_cublas_allow_fp16_accumulation,
    "cuDNN": _C._get_cudnn_enabled,
    "oneDNN": _C._get_mkldnn_enabled,
    "flash attention": _C._get_flash_sdp_enabled,
    "memory-efficient attention": _C._get_mem_efficient_sdp_enabled,
    "cuDNN attention": _C._get_cudnn_sdp_enabled,
    "overrideable attention": _C._get_overrideable_sdp_enabled,
    "math attention": _C._get_math_sdp_enabled,
    "low-precision math attention": _C._get_math_sdp_allow_fp16_bf16_reduction,
}

ATTENTION_SETTINGS: list[tuple[Any, Any]] = [
    (getattr(_C, f"_get_{kernel}_sdp_enabled"), getattr(_C, f"_set_sdp_use_{kernel}"))
    for kernel in ("flash", "mem_efficient", "cudnn", "overrideable", "math")
]
"""How to read and write each flag of `sdpa_kernel`."""


def current_modes() -> Modes:
    """Reads the settings. Each needs a reader in `shortcuts.py` too, which is how guards notice that it has changed."""
    return Modes(
        grad=torch.is_grad_enabled(),
        inference=torch.is_inference_mode_enabled(),
        autocast=tuple(torch.get_autocast_dtype(d) if torch.is_autocast_enabled(d) else None for d in AUTOCAST_DEVICES),
        default_dtype=torch.get_default_dtype(),
        function_modes=_C._len_torch_function_stack(),
        function_state=function_state(),
        foreign=bool(
            _C._len_torch_dispatch_stack()
            or _C._are_functorch_transforms_active()
            or _C._is_tracing()
            or forward_ad_level() != -1
        ),
        has_user_kernels=bool(overridden_operators()),
        numerics=tuple([read() for read in NUMERICS.values()]),
    )


def adopt_modes(modes: Modes) -> None:
    """Sets the modes of another process, as far as programs commonly change them. The caller checks the outcome."""
    numerics: dict[str, Any] = dict(zip(NUMERICS, modes.numerics, strict=True))
    set_inference_mode(modes.inference)
    torch.set_grad_enabled(modes.grad)
    for device, dtype in zip(AUTOCAST_DEVICES, modes.autocast, strict=True):
        torch.set_autocast_enabled(device, dtype is not None)
        if dtype is not None:
            torch.set_autocast_dtype(device, dtype)
    torch.set_default_dtype(modes.default_dtype)
    set_function_state(modes.function_state)
    torch.set_num_threads(numerics["number of threads"])
    if numerics["CUDA matmul precision"] == "tf32":
        torch.backends.cuda.matmul.allow_tf32 = True
    if numerics["oneDNN matmul precision"] in ("tf32", "bf16"):
        torch.set_float32_matmul_precision("high" if numerics["oneDNN matmul precision"] == "tf32" else "medium")


def named_settings(modes: Modes) -> dict[str, object]:
    """Each setting under a name that users know."""
    return {
        "inference mode": modes.inference,
        "grad mode": modes.grad,
        **{f"{device} autocast": dtype for device, dtype in zip(AUTOCAST_DEVICES, modes.autocast, strict=True)},
        "default dtype": modes.default_dtype,
        "number of torch function modes": modes.function_modes,
        "`__torch_function__` of subclasses": modes.function_state == ALL_ENABLED,
        "`__torch_function__` of modes": modes.function_state != ALL_DISABLED,
        "dispatch mode, transform or JIT tracer": modes.foreign,
        "kernels registered over torch's": modes.has_user_kernels,
        **dict(zip(NUMERICS, modes.numerics, strict=False)),
    }


@contextlib.contextmanager
def modes_restored() -> Iterator[None]:
    """Restores grad mode and autocast, which a graph that fails half way may leave switched."""
    grad = torch.is_grad_enabled()
    autocast = [(name, torch.is_autocast_enabled(name), torch.get_autocast_dtype(name)) for name in AUTOCAST_DEVICES]
    try:
        yield
    finally:
        with torch._C.DisableTorchFunction():
            torch._C._set_grad_enabled(grad)
        for name, enabled, dtype in autocast:
            torch.set_autocast_enabled(name, enabled)
            torch.set_autocast_dtype(name, dtype)


@contextlib.contextmanager
def autocast_cache_off() -> Iterator[None]:
    """Turns off autocast's cache, which would keep the casts of weights from a run that the program mustn't notice."""
    cached = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(cached)
