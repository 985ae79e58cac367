"""Finds the symbols and offsets through which the guard evaluator reads torch's state in nanoseconds.

None of this is a stable interface. So each is tested against torch's Python interface, which takes the place of any
that is absent or disagrees.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterable
from ctypes import PYFUNCTYPE, byref, c_bool, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache, partial
from typing import Any, NamedTuple

import torch

from tracer.torch_compat.modes import AUTOCAST_DEVICES, NUMERICS, forward_ad_level
from tracer.torch_compat.probes import UNUSUAL_KEYS
from tracer.torch_compat.user_kernels import count_python_kernels

_C: Any = torch._C
_WORD = 8
_BYTE, _INT, _POINTER = 2**8 - 1, 2**32 - 1, 2**64 - 1
_FUNCTION_STATE = "_ZN2at4impl22PythonTorchFunctionTLS"
_AUTOCAST, _DEVICE = "_ZN2at8autocast", "EN3c1010DeviceTypeE"
_DEVICE_TYPES = dict(cpu=0, cuda=1, maia=8, xla=9, xpu=12, mps=13, hpu=15, ipu=18, mtia=19, privateuseone=20)
"""The number of each device in `c10::DeviceType`."""
_NEWEST_KNOWN = (2, 14)
"""A symbol's name spells its signature, but not how an enum is numbered. We have checked that up to this version."""


class Shortcuts(NamedTuple):
    """The offsets and C functions through which `runtime/native/tensors.c` reads a tensor, in the order it expects."""

    handle_offset: int
    """The offset of the `TensorImpl *` in a Python tensor."""
    keys_offset: int
    storage_offset: int
    """`keys_offset` and `storage_offset` are in a `TensorImpl`, and the next two in a `StorageImpl`."""
    data_offset: int
    byte_count_offset: int
    unusual_keys: int
    undefined: int
    get_dtype: int
    get_device_type: int
    get_device_index: int
    get_dim: int
    get_sizes: int
    get_strides: int
    get_storage_offset: int
    element_size: int
    requires_grad: int
    grad: int
    get_disabled_state: int
    set_disabled_state: int


class Reader(NamedTuple):
    """How `runtime/native/modes.c` reads one setting: by the C++ function at `address`, or else by `read`."""

    read: Callable[[], object]
    address: int = 0
    arguments: tuple[int, ...] = (0, 0, 0)
    mask: int = _BYTE
    indirect: bool = False
    """Whether the C++ function gives the address of its result."""
    follows: bool = False
    """Whether `read` can be skipped while the reader before this one gives 0."""


@cache
def _library() -> ctypes.PyDLL | None:
    if ctypes.sizeof(c_void_p) != _WORD or not hasattr(os, "RTLD_NOLOAD"):
        return None
    try:
        return ctypes.PyDLL(_C.__file__, mode=os.RTLD_NOW | os.RTLD_NOLOAD)
    except OSError:
        return None


def _address(symbol: str) -> int:
    """The address of a symbol, or 0 if torch doesn't export it."""
    function = getattr(_library(), symbol, None)
    return 0 if function is None else ctypes.cast(function, c_void_p).value or 0


def _word(address: int) -> int:
    return c_uint64.from_address(address).value


def _offset(limit: int, samples: Iterable[tuple[int, int]]) -> int:
    """The first offset at which each `(address, value)` holds its value."""
    pairs = list(samples)
    for offset in range(0, limit, _WORD):
        if all(_word(address + offset) == value for address, value in pairs):
            return offset
    raise LookupError("torch's objects have a layout that we don't know")


def _samples() -> list[torch.Tensor]:
    empty = partial(torch.empty, device="cpu")
    with torch.inference_mode():
        frozen = empty(7, dtype=torch.int64)
    weight = empty(2, 3, dtype=torch.float64, requires_grad=True)
    weight.grad = empty(2, 3, dtype=torch.float64)
    return [frozen, weight, empty(3, 5, 1, 2, 1, 4, dtype=torch.float32)[1:, ::2], empty((), dtype=torch.bool)]


def _locate(samples: list[torch.Tensor]) -> Shortcuts:
    storages = [tensor.untyped_storage() for tensor in samples]
    shims = ("dtype", "device_type", "device_index", "dim", "sizes", "strides", "storage_offset")
    fields = (
        _offset(_C.TensorBase.__basicsize__, ((id(tensor), tensor._cdata) for tensor in samples)),
        _offset(200, ((tensor._cdata, _C._dispatch_keys(tensor).raw_repr()) for tensor in samples)),
        _offset(64, ((tensor._cdata, tensor.untyped_storage()._cdata) for tensor in samples)),
        _offset(64, ((storage._cdata, storage.data_ptr()) for storage in storages)),
        _offset(80, ((storage._cdata, storage.nbytes()) for storage in storages)),
        UNUSUAL_KEYS,
        _address("_ZN3c1019UndefinedTensorImpl10_singletonE"),
        *(_address(f"aoti_torch_get_{name}") for name in shims),
        _address("aoti_torch_dtype_element_size"),
        _address("_ZNK3c1010TensorImpl13requires_gradEv"),
        _address("_ZNK3c1010TensorImpl4gradEv"),
        _address(f"{_FUNCTION_STATE}18get_disabled_stateEv"),
        _address(f"{_FUNCTION_STATE}18set_disabled_stateENS0_26TorchFunctionDisabledStateE"),
    )
    return Shortcuts._make(fields)


def _agrees(found: Shortcuts, tensor: torch.Tensor) -> bool:
    """Whether the shortcuts say of a CPU tensor what Python does."""

    def shim(address: int, kind: Any) -> Any:
        out = kind()
        failed = PYFUNCTYPE(c_int32, c_void_p, c_void_p)(address)(id(tensor) + found.handle_offset, byref(out))
        return None if failed else out.value

    def extents(address: int) -> tuple[int, ...]:
        return tuple((c_int64 * tensor.dim()).from_address(shim(address, c_size_t)))

    dtype_code = getattr(_library(), f"aoti_torch_dtype_{str(tensor.dtype).removeprefix('torch.')}")()
    grad = _word(PYFUNCTYPE(c_size_t, c_void_p)(found.grad)(tensor._cdata))
    return (
        shim(found.get_dtype, c_int32) == dtype_code
        and (shim(found.get_device_type, c_int32), shim(found.get_device_index, c_int32)) == (0, -1)
        and shim(found.get_dim, c_int64) == tensor.dim()
        and (extents(found.get_sizes), extents(found.get_strides)) == (tensor.shape, tensor.stride())
        and shim(found.get_storage_offset, c_int64) == tensor.storage_offset()
        and PYFUNCTYPE(c_size_t, c_int32)(found.element_size)(dtype_code) == tensor.element_size()
        and PYFUNCTYPE(c_bool, c_void_p)(found.requires_grad)(tensor._cdata) == tensor.requires_grad
        and grad == (found.undefined if tensor.grad is None else tensor.grad._cdata)
    )


def find_shortcuts() -> Shortcuts | None:
    """Finds the shortcuts and tests them on sample tensors. Gives None if any is absent or disagrees with Python."""
    with _C.DisableTorchFunction(), _C._DisableTorchDispatch(), _C._DisableFuncTorch(), torch.inference_mode(False):
        try:
            samples = _samples()
            found = _locate(samples)
            all_disabled = 2
            works = (
                all(found)
                and all(_agrees(found, tensor) for tensor in samples)
                and PYFUNCTYPE(c_int)(found.get_disabled_state)() == all_disabled
            )
        except (LookupError, AttributeError, TypeError):
            return None
    return found if works else None


def _reader(read: Callable[[], object], symbol: str, *arguments: int, mask: int = _BYTE, **how: bool) -> Reader:
    native = Reader(read, _address(symbol), (*arguments, 0, 0, 0)[:3], mask, **how)
    if not native.address:
        return Reader(read)
    raw = PYFUNCTYPE(c_size_t, c_size_t, c_size_t, c_size_t)(native.address)(*native.arguments)
    expected = read()
    agrees = (
        bool(_word(raw)) == expected if native.indirect else type(expected) not in (bool, int) or raw & mask == expected
    )
    return native if agrees else Reader(read)


def _numerics_readers() -> list[Reader]:
    global_context = _address("_ZN2at13globalContextEv")
    context = PYFUNCTYPE(c_size_t)(global_context)() if global_context else 0
    methods: dict[str, tuple[Any, ...]] = {
        "deterministic algorithms": ("23deterministicAlgorithmsEv",),
        "deterministic algorithms only warn": ("31deterministicAlgorithmsWarnOnlyEv",),
        "filling of uninitialized memory": ("36deterministicFillUninitializedMemoryEv",),
        "cuBLAS float16 reduction": ("24allowFP16ReductionCuBLASEv",),
        "cuBLAS bfloat16 reduction": ("24allowBF16ReductionCuBLASEv",),
        "cuBLAS float16 accumulation": ("27allowFP16AccumulationCuBLASEv",),
        "cuDNN": ("16userEnabledCuDNNEv",),
        "oneDNN": ("17userEnabledMkldnnEv",),
        "flash attention": ("19userEnabledFlashSDPEv",),
        "memory-efficient attention": ("26userEnabledMemEfficientSDPEv",),
        "cuDNN attention": ("19userEnabledCuDNNSDPEv",),
        "overrideable attention": ("26userEnabledOverrideableSDPEv",),
        "math attention": ("18userEnabledMathSDPEv",),
        "low-precision math attention": ("29allowFP16BF16ReductionMathSDPEv",),
    }
    if tuple(map(int, torch.__version__.split(".")[:2])) <= _NEWEST_KNOWN:
        precision = "16float32PrecisionENS_14Float32BackendENS_9Float32OpE"
        cuda, mkldnn, conv, matmul = 1, 2, 1, 3
        methods["CUDA matmul precision"] = (precision, cuda, matmul)
        methods["cuDNN convolution precision"] = (precision, cuda, conv)
        methods["oneDNN matmul precision"] = (precision, mkldnn, matmul)
        methods["oneDNN convolution precision"] = (precision, mkldnn, conv)
    readers = {
        name: _reader(NUMERICS[name], f"_ZNK2at7Context{method}", context, *arguments)
        for name, (method, *arguments) in methods.items()
        if context
    }
    readers["default device"] = Reader(NUMERICS["default device"], follows=True)
    readers["number of threads"] = _reader(NUMERICS["number of threads"], "_ZN2at15get_num_threadsEv", mask=_INT)
    return [readers.get(name) or Reader(read) for name, read in NUMERICS.items()]


def find_readers() -> tuple[Reader, ...]:
    """A reader for each setting that `current_modes` reads."""
    autocast = []
    for device in AUTOCAST_DEVICES:
        code = _DEVICE_TYPES[device]
        enabled = _reader(
            partial(torch.is_autocast_enabled, device), f"{_AUTOCAST}19is_autocast_enabled{_DEVICE}", code
        )
        dtype = _reader(partial(torch.get_autocast_dtype, device), f"{_AUTOCAST}18get_autocast_dtype{_DEVICE}", code)
        autocast += [enabled, dtype if device in ("cpu", "cuda") else Reader(dtype.read, follows=True)]
    return (
        _reader(torch.is_grad_enabled, "aoti_torch_grad_mode_is_enabled"),
        _reader(torch.is_inference_mode_enabled, "_ZN3c1013InferenceMode10is_enabledEv"),
        *autocast,
        _reader(torch.get_default_dtype, "_ZN3c1031get_default_dtype_as_scalartypeEv"),
        _reader(_C._get_torch_function_state, f"{_FUNCTION_STATE}18get_disabled_stateEv"),
        _reader(_C._len_torch_dispatch_stack, "_ZN3c104impl20TorchDispatchModeTLS9stack_lenEv", mask=_INT),
        _reader(
            _C._are_functorch_transforms_active,
            "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE",
            int(_C.DispatchKey.FuncTorchDynamicLayerFrontMode),
        ),
        _reader(_C._is_tracing, "_ZN5torch3jit6tracer15getTracingStateEv", mask=_POINTER, indirect=True),
        Reader(forward_ad_level),
        Reader(count_python_kernels),
        # The default device, which is the first of the numerics, follows this one.
        _reader(_C._len_torch_function_stack, f"{_FUNCTION_STATE}9stack_lenEv", mask=_INT),
        *_numerics_readers(),
    )
