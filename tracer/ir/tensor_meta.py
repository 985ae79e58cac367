"""All that a trace knows about a tensor, as a record that hashes quickly."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch

Size = Any
"""An int, or the sympy expression of a symbolic size."""

_text_of = functools.lru_cache(maxsize=1024, typed=True)(str)  # Sympy takes a millisecond to print a size.


class TensorMeta(NamedTuple):
    dtype: torch.dtype
    device: torch.device
    shape: tuple[Size, ...]
    stride: tuple[Size, ...]
    offset: Size
    requires_grad: bool
    is_leaf: bool = True
    is_inference: bool = False
    is_conj: bool = False
    is_neg: bool = False

    @property
    def is_static(self) -> bool:
        return {*map(type, self.shape), *map(type, self.stride), type(self.offset)} == {int}

    def __str__(self) -> str:
        """A short form, such as `f32[64, 204][204, 1]cuda:0`."""
        name = str(self.dtype).removeprefix("torch.")
        for long, short in (("bfloat", "bf"), ("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c")):
            name = name.replace(long, short)
        shape, stride = (", ".join(map(_text_of, sizes)) for sizes in (self.shape, self.stride))
        return f"{name}[{shape}][{stride}]{self.device}"
