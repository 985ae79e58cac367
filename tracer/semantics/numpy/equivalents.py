"""NumPy's functions, written with torch. This code is traced.

Each function gets the dtype to work in, and then NumPy's arguments with tensors for arrays. NumPy has already accepted
those arguments. The dtype, the layout and any copying of the result are seen to afterwards, by `in_graph`.
An argument that a function doesn't take, or a NotImplementedError, makes the call a graph break.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Works(enum.Enum):
    """Which dtype a function is given."""

    AS_RESULT = enum.auto()
    AS_OPERANDS = enum.auto()


class Equivalent(NamedTuple):
    function: Callable[..., Any]
    leading: tuple[Any, ...] = ()
    """Arguments that go ahead of the dtype."""
    works: Works = Works.AS_RESULT
    moves_only: bool = False
    """Whether it only rearranges elements, which is the same for any dtype."""


FUNCTIONS: dict[str, Equivalent] = {}
"""By the name of a function or ufunc."""
METHODS: dict[str, Equivalent] = {}
"""By the name of a method or attribute."""


def stands_for(
    functions: str = "", methods: str = "", both: str = "", leading: tuple[Any, ...] = (), **traits: Any
) -> Callable[[Any], Any]:
    """Registers an equivalent. Each string is a list of names."""

    def register(function: Any) -> Any:
        equivalent = Equivalent(function, leading, **traits)
        FUNCTIONS.update(dict.fromkeys(f"{functions} {both}".split(), equivalent))
        METHODS.update(dict.fromkeys(f"{methods} {both}".split(), equivalent))
        return function

    return register


def fixed(number: Any) -> Any:
    """A number that may change, as a constant. Its model adds the guard."""
    return number


def number(value: Any, dtype: torch.dtype) -> Any:
    """A Python number that torch stores in this dtype just as NumPy does."""
    if dtype.is_floating_point or dtype.is_complex or (dtype is torch.int64 and type(value) is int):
        return value
    if dtype is torch.bool:
        return bool(fixed(value))
    value = int(fixed(value))
    if not torch.iinfo(dtype).min <= value <= torch.iinfo(dtype).max:
        raise NotImplementedError("a number is out of the dtype's range")
    return value


def cast(data: Any, dtype: torch.dtype) -> Tensor:
    """A tensor of an array, a number or a nested list of these."""
    if isinstance(data, Tensor):
        return data if data.dtype is dtype else data.to(dtype)
    if not isinstance(data, (list, tuple, range)):
        return torch.full((), number(data, dtype), dtype=dtype, device="cpu")
    if any(isinstance(item, (Tensor, list, tuple, range)) for item in data):
        return torch.stack([cast(item, dtype) for item in data])
    return torch.tensor([number(item, dtype) for item in data], dtype=dtype, device="cpu")


def laid_out(tensor: Tensor, order: tuple[int, ...]) -> Tensor:
    """A dense copy whose dimensions lie in memory in this order, the outermost first."""
    if list(order) == sorted(order):
        return tensor.clone(memory_format=torch.contiguous_format)
    copy = tensor.permute(order).clone(memory_format=torch.contiguous_format)
    return copy.permute([order.index(dim) for dim in range(len(order))])
