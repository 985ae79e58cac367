"""Guards: the facts about its inputs that a segment relies on. They are checked in the order of recording."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tracer.ir.guards.sources import Source


class Guard:
    __slots__ = ()


@dataclass(frozen=True, eq=False, slots=True)
class Same(Guard):
    """`source is other`."""

    source: Source
    other: Source


@dataclass(frozen=True, eq=False, slots=True)
class Different(Guard):
    """`source is not other`."""

    source: Source
    other: Source


@dataclass(frozen=True, eq=False, slots=True)
class Equal(Guard):
    """An equal value of the very same type, inside tuples too. `-0.0` isn't `0.0`, and NaN equals NaN.

    Code objects must also agree in their file, so that a reloaded or unpickled one matches but no stranger does.
    """

    source: Source
    value: Any


@dataclass(frozen=True, eq=False, slots=True)
class Length(Guard):
    """The size of a list, tuple, dict, set or deque, past any `__len__` of a subclass."""

    source: Source
    length: int


@dataclass(frozen=True, eq=False, slots=True)
class Keys(Guard):
    """A dict has these keys, compared as by `Equal`, in this order. An OrderedDict's order is its own."""

    source: Source
    keys: tuple[Any, ...]


@dataclass(frozen=True, eq=False, slots=True)
class TensorLike(Guard):
    """A dense tensor with this metadata and no dispatch key beyond a plain tensor's. None: any size or stride.

    An earlier guard has checked the class.
    """

    source: Source
    dtype: Any
    device: Any
    shape: tuple[int | None, ...]
    stride: tuple[int | None, ...]
    requires_grad: bool
    is_inference: bool


@dataclass(frozen=True, eq=False, slots=True)
class Distinct(Guard):
    """No two of these are the same object."""

    sources: tuple[Source, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Unshared(Guard):
    """No tensor in `written` has memory in common with another in `written` or with one in `read`.

    A tensor's memory is all that lies between its first element and its last.
    """

    written: tuple[Source, ...]
    read: tuple[Source, ...]


@dataclass(frozen=True, eq=False, slots=True)
class SameModes(Guard):
    """The thread's torch modes equal this `tracer.torch_compat.modes.Modes`."""

    modes: Any
