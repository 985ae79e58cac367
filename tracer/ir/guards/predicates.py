"""Guards: the facts about its inputs that a segment relies on. They are checked in the order of recording."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tracer.ir.guards.sources import Source


class Guard:
    """The base class of guards. A guard is a plain record, which `program.py` turns into a step for the evaluator."""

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
    """The source gives `value`, with exactly the same type, inside tuples too. `-0.0` isn't `0.0`, and NaN equals NaN.

    Code objects must also come from the same file. So a reloaded or unpickled one matches, but an unrelated one
    doesn't.
    """

    source: Source
    value: Any


@dataclass(frozen=True, eq=False, slots=True)
class Length(Guard):
    """A list, tuple, dict, set or deque has this length. A subclass's `__len__` is bypassed."""

    source: Source
    length: int


@dataclass(frozen=True, eq=False, slots=True)
class Keys(Guard):
    """A dict has these keys, compared as by `Equal`, in this order. For an OrderedDict, its own order counts."""

    source: Source
    keys: tuple[Any, ...]


@dataclass(frozen=True, eq=False, slots=True)
class TensorLike(Guard):
    """The source gives a dense tensor with this metadata, and no dispatch key beyond a plain tensor's.

    A size or stride of None matches any. An earlier guard has checked the class.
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
    """No two of the sources give the same object."""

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
