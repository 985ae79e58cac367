"""Where torch's versions differ in `autograd.Function` and `checkpoint`."""

from __future__ import annotations

import inspect
import types
from typing import Any

from torch.autograd import Function
from torch.utils import checkpoint

_APPLY = vars(Function)["apply"]
APPLY = getattr(_APPLY, "__func__", _APPLY)
"""The function behind `Function.apply`, which takes the class first. From torch 2.14 on it is written in C."""

CHECKPOINT = inspect.unwrap(checkpoint.checkpoint)
PACKED_CHECKPOINT = getattr(checkpoint, "_checkpoint_impl", None)
"""From torch 2.14 on: takes the function, a tuple and a dict of its arguments, and then the options."""


def class_of_native_apply(function: Any) -> type | None:
    """Gives `Square` for `Square.apply` where `apply` is written in C, and None for anything else."""
    is_apply = isinstance(function, types.BuiltinMethodType) and function.__name__ == "apply"
    return function.__self__ if is_apply and isinstance(function.__self__, type(Function)) else None
