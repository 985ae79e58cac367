"""The registry of equivalents, and their helpers. An equivalent is a NumPy function written with torch, and is traced.

Each gets the dtype to work in, and then NumPy's arguments with tensors for arrays. NumPy has already accepted those
arguments. Afterwards `in_graph.py` gives the result NumPy's dtype and layout, and copies it if need be. An argument
that an equivalent doesn't take, or a NotImplementedError, makes the call a graph break.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class WorkingDtype(enum.Enum):
    """Which dtype an equivalent is given to work in: that of NumPy's result, or the operands' common dtype."""

    OF_RESULT = enum.auto()
    OF_OPERANDS = enum.auto()


class Equivalent(NamedTuple):
    """A torch implementation of a NumPy function, and how to call it."""

    function: Callable[..., Any]
    leading: tuple[Any, ...] = ()
    """Arguments that go ahead of the dtype."""
    working_dtype: WorkingDtype = WorkingDtype.OF_RESULT
    moves_only: bool = False
    """Whether it only rearranges elements, which is the same for any dtype."""


FUNCTIONS: dict[str, Equivalent] = {}
"""The equivalents of functions and ufuncs, by name."""
METHODS: dict[str, Equivalent] = {}
"""The equivalents of methods and attributes, by name."""


def implements(
    functions: str = "", methods: str = "", both: str = "", leading: tuple[Any, ...] = (), **traits: Any
) -> Callable[[Any], Any]:
    """Registers an equivalent. `functions`, `methods` and `both` each hold NumPy's names, separated by spaces."""

    def register(function: Any) -> Any:
        equivalent = Equivalent(function, leading, **traits)
        FUNCTIONS.update(dict.fromkeys(f"{functions} {both}".split(), equivalent))
        METHODS.update(dict.fromkeys(f"{methods} {both}".split(), equivalent))
        return function

    return register


def specialise(number: Any) -> Any:
    """Turns a symbolic number into a constant. The model of this function adds the guard."""
    return number


def number(value: Any, dtype: torch.dtype) -> Any:
    """Converts a Python number so that torch stores it in this dtype just as NumPy does."""
    if dtype.is_floating_point or dtype.is_complex or (dtype is torch.int64 and type(value) is int):
        return value
    if dtype is torch.bool:
        return bool(specialise(value))
    value = int(specialise(value))
    if not torch.iinfo(dtype).min <= value <= torch.iinfo(dtype).max:
        raise NotImplementedError("a number is out of the dtype's range")
    return value


def cast(data: Any, dtype: torch.dtype) -> Tensor:
    """Makes a tensor of this dtype from an array's tensor, a number or a nested list of these."""
    if isinstance(data, Tensor):
        return data if data.dtype is dtype else data.to(dtype)
    if not isinstance(data, (list, tuple, range)):
        return torch.full((), number(data, dtype), dtype=dtype, device="cpu")
    if any(isinstance(item, (Tensor, list, tuple, range)) for item in data):
        return torch.stack([cast(item, dtype) for item in data])
    return torch.tensor([number(item, dtype) for item in data], dtype=dtype, device="cpu")


def laid_out(tensor: Tensor, order: tuple[int, ...]) -> Tensor:
    """Gives a dense copy whose dimensions lie in memory in this order, the outermost first."""
    if list(order) == sorted(order):
        return tensor.clone(memory_format=torch.contiguous_format)
    copy = tensor.permute(order).clone(memory_format=torch.contiguous_format)
    return copy.permute([order.index(dim) for dim in range(len(order))])
