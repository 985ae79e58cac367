"""Which calls torch's C code offers to `__torch_function__`, and what it tells the handler about them."""

from __future__ import annotations

import types
from typing import Any

import torch

TensorBase = torch._C.TensorBase

_PRESENTED_AS = {
    **{f"__{name}__": name for name in ("add", "sub", "mul", "div", "ne", "lt", "le", "gt", "ge", "matmul")},
    **{f"__i{name}__": f"{name}_" for name in ("add", "sub", "mul", "div")},
    **{f"__r{name}__": f"bitwise_{name}" for name in ("and", "or", "xor")},
    **{"__radd__": "add", "__rmul__": "mul", "__truediv__": "div", "__ifloordiv__": "floor_divide_"},
    **{"__mod__": "remainder", "__imod__": "remainder_", "__long__": "__int__", "__nonzero__": "__bool__"},
    **{"ndimension": "dim", "nelement": "numel"},
}
_NEVER_OFFERED = ("__new__", "as_subclass", "set_", "_use_count", "from_numpy", "frombuffer")
_OFFERED_TO_MODES = (torch._C._set_grad_enabled, torch.device)


def is_accessor(function: Any) -> bool:
    """Whether this is the getter or setter of a tensor's property in C, such as `Tensor.shape.__get__`."""
    if type(function) is not types.MethodWrapperType:
        return False
    return type(function.__self__) is types.GetSetDescriptorType and function.__self__.__objclass__ is TensorBase


def is_method(function: Any) -> bool:
    return getattr(function, "__objclass__", None) is TensorBase


def is_offered(function: Any, is_operator: bool) -> bool:
    if is_operator or is_method(function):
        return function.__name__ not in _NEVER_OFFERED
    return is_accessor(function) or any(function is each for each in _OFFERED_TO_MODES)


def presented_as(function: Any) -> Any:
    """The function that a handler is given: `Tensor.add` for `x + y`."""
    name = _PRESENTED_AS.get(function.__name__) if is_method(function) else None
    return function if name is None else getattr(torch.Tensor, name)


def always_passes_keywords(function: Any) -> bool:
    return isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket))


def all_declined(function: Any, mode: object, overriders: tuple[Any, ...]) -> TypeError:
    """Torch's error for a call for which every handler has returned NotImplemented."""
    place = "torch.Tensor" if is_method(function) else str(getattr(function, "__module__", "torch"))
    handlers = [] if mode is None else [f"  - mode object {mode!r}\n"]
    handlers += [f"  - tensor subclass {type(each)!r}\n" for each in overriders]
    return TypeError(
        f"Multiple dispatch failed for '{place}.{function.__name__}'; all __torch_function__ handlers returned "
        f"NotImplemented:\n\n{''.join(handlers)}\nFor more information, try re-running with TORCH_LOGS=not_implemented"
    )
