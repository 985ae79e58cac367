"""What torch's C code tells `__torch_function__` about a call, and how the tracer keeps its own work from it."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tracer.torch_compat.kinds import PLAIN_TENSORS
from tracer.torch_compat.modes import EVERYONES, function_state, set_function_modes, set_function_state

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
    """Such as `Tensor.shape.__get__`."""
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
    """`x + y` is shown as `Tensor.add`."""
    name = _PRESENTED_AS.get(function.__name__) if is_method(function) else None
    return function if name is None else getattr(torch.Tensor, name)


def always_passes_keywords(function: Any) -> bool:
    return isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket))


def all_declined(function: Any, mode: object, overriders: tuple[Any, ...]) -> TypeError:
    place = "torch.Tensor" if is_method(function) else str(getattr(function, "__module__", "torch"))
    handlers = [] if mode is None else [f"  - mode object {mode!r}\n"]
    handlers += [f"  - tensor subclass {type(each)!r}\n" for each in overriders]
    return TypeError(
        f"Multiple dispatch failed for '{place}.{function.__name__}'; all __torch_function__ handlers returned "
        f"NotImplemented:\n\n{''.join(handlers)}\nFor more information, try re-running with TORCH_LOGS=not_implemented"
    )


@contextlib.contextmanager
def without_users_modes() -> Iterator[None]:
    """As in a program that has none. Torch's compilers need `__torch_function__` for their own proxies."""
    state, stack = function_state(), torch.overrides._get_current_function_mode_stack()
    set_function_modes()
    set_function_state(EVERYONES)
    try:
        yield
    finally:
        set_function_modes(*stack)
        set_function_state(state)


def with_class(tensor: torch.Tensor, cls: type[torch.Tensor]) -> torch.Tensor:
    """A graph's result as an instance of a subclass. It keeps its history, whatever the grad mode is by now."""
    with torch._C.DisableTorchFunction(), torch.enable_grad():
        return TensorBase.as_subclass(tensor, cls)


def run_plainly(graph: Callable[..., Any], *inputs: Any) -> Any:
    """Runs a graph with no handler, on plain aliases of its inputs: AOTAutograd's wrappers refuse other classes."""
    with torch._C.DisableTorchFunction():
        return graph(*(TensorBase.as_subclass(each, torch.Tensor) if _is_subclassed(each) else each for each in inputs))


def _is_subclassed(value: Any) -> bool:
    """The graph fills in a lazy parameter itself, so it needs the very one."""
    return (
        type(value) not in PLAIN_TENSORS and isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value)
    )
