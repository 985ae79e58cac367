"""What guards, prologues and epilogues call to work with NumPy. Only a program that has NumPy imports this."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tracer.support.objects import call_by_names

_SHARED = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64", "complex64")
TORCH_DTYPES: dict[Any, torch.dtype] = {np.dtype(name): getattr(torch, name) for name in (*_SHARED, "complex128")}
NUMPY_DTYPES = {dtype: numpy_dtype for numpy_dtype, dtype in TORCH_DTYPES.items()}
SCALAR_TYPES = frozenset(np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"])
_NUMBERS = SCALAR_TYPES | {bool, int, float, complex}


@np.errstate(divide="raise", over="raise", invalid="raise")
def evaluate(serial: int, function: Callable[..., Any], keywords: str, *operands: Any) -> Any:
    """Calls a NumPy function in the prologue. The last operands are passed by the names in `keywords`.

    Whatever NumPy would warn of fails the guards, so that the warning comes from the user's line. Equal sources are
    evaluated once, so `serial` keeps apart two arrays that are made by equal calls.
    """
    return call_by_names(function, tuple(keywords.split()), *operands)


def holds_numbers(items: Any) -> bool:
    """Whether NumPy can read this list without running any of the program's code."""
    return _NUMBERS.issuperset(map(type, items))


def errors_at_most_warn() -> bool:
    """Whether an overflow or a division by zero is at most a warning."""
    return {"ignore", "warn"}.issuperset(np.geterr().values())


def errors_are_ignored() -> bool:
    """Whether NumPy ignores division by zero, overflow and invalid operations, without even a warning."""
    settings = np.geterr()
    return all(settings[kind] == "ignore" for kind in ("divide", "over", "invalid"))


def fits_a_tensor(array: np.ndarray) -> bool:
    steps_fit = all(step >= 0 and step % array.itemsize == 0 for step in array.strides)
    return array.dtype in TORCH_DTYPES and array.flags.aligned and steps_fit


def tensor_of_read_only(array: np.ndarray) -> torch.Tensor:
    """As `torch.from_numpy`, without its warning. No graph writes to this tensor."""
    interface = array.__array_interface__
    interface["data"] = interface["data"][0], False
    return torch.from_numpy(np.asarray(types.SimpleNamespace(__array_interface__=interface, array=array)))
