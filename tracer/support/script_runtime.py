"""The run-time helpers of Python code that was translated from TorchScript, and of guards on scripted modules."""

from __future__ import annotations

import weakref
from typing import Any

import torch

DTYPE_CODES = {
    **dict(zip((torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64), range(5), strict=True)),
    **{torch.float16: 5, torch.float32: 6, torch.float64: 7, torch.complex64: 9, torch.complex128: 10},
    **{torch.bool: 11, torch.bfloat16: 15},
}
"""TorchScript holds a dtype as an int."""

_METHODS: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


def call(script: Any, /, *args: Any, **kwargs: Any) -> Any:
    return script(*args, **kwargs)


def refuse() -> Any:
    """Stands for TorchScript code that has no translation. If it is reached, TorchScript itself runs the call."""
    raise NotImplementedError


def checked(value: Any, *kinds: type) -> Any:
    """Returns an argument if TorchScript would take it without conversion, and refuses the call otherwise."""
    return value if type(value) in kinds else refuse()


def held_by(method: Any, *path: str) -> Any:
    """An attribute of the method's module, or of one below it."""
    found = method.owner
    for name in path:
        found = found.getattr(name)
    return found


def attribute_of(module: Any, name: str) -> Any:
    """As `module.__getattr__(name)`, but it doesn't cache a method in the module's `__dict__`, which guards read."""
    if name in module._modules or not module._c._has_method(name):
        return module.__getattr__(name)
    methods = _METHODS.setdefault(module, {})
    if name not in methods:
        methods[name] = module._c._get_method(name)
    return methods[name]
