"""Sources: recipes that find a value again on a later call, without running any of the user's code.

A source that looks something up gives MISSING if it is absent, so that absence is guarded like any other value.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


class Absence(enum.Enum):
    MISSING = "missing"


MISSING = Absence.MISSING


class Source:
    """The base class of sources.

    Sources compare by identity, so that deep ones hash quickly. Equal recipes merge when guards are compiled.
    """

    __slots__ = ("__dict__",)


@dataclass(frozen=True, eq=False)
class Argument(Source):
    """One of the values that a segment starts from: a parameter, or a variable of a resumed frame."""

    index: int
    name: str


@dataclass(frozen=True, eq=False)
class Literal(Source):
    """An object that is the same on every call: a number, a builtin, a module or class of torch."""

    value: Any


@dataclass(frozen=True, eq=False)
class Attribute(Source):
    """`getattr(base, name)`, for attributes that C code provides. An empty cell or slot gives MISSING."""

    base: Source
    name: str


@dataclass(frozen=True, eq=False)
class Namespace(Source):
    """The `__dict__` of an instance, function or module, whatever its class says about that name."""

    base: Source


@dataclass(frozen=True, eq=False)
class Entry(Source):
    """`dict.get(base, key, MISSING)`."""

    base: Source
    key: Source


@dataclass(frozen=True, eq=False)
class Element(Source):
    """`base[index]` of a list or tuple, bypassing any override. A negative index counts from the end."""

    base: Source
    index: Source


@dataclass(frozen=True, eq=False)
class TypeOf(Source):
    base: Source


@dataclass(frozen=True, eq=False)
class Inherited(Source):
    """What the class `base`, or the first of its ancestors that has it, holds under `name`."""

    base: Source
    name: str


@dataclass(frozen=True, eq=False)
class Computed(Source):
    """`function(*operands)` for a function with no effects. If it raises, the guards fail.

    Arithmetic on numbers that change between calls is recorded this way, and makes up a segment's prologue.
    """

    function: Callable[..., Any]
    operands: tuple[Source, ...]


@dataclass(frozen=True, eq=False)
class Formula(Source):
    """A Python expression over integers, in which `s0`, `s1`, ... stand for the operands. It may use `math`."""

    expression: str
    operands: tuple[Source, ...]


def is_passed_in(source: Source) -> bool:
    """Whether a value is an argument or lies in a container that is one, rather than being some object's state."""
    while isinstance(source, (Element, Entry)):
        source = source.base
    return isinstance(source, Argument)


def pack(kind: type, *items: Any) -> Any:
    return slice(*items) if kind is slice else kind(items)


def packed(kind: type, parts: Sequence[tuple[Source, Any]]) -> tuple[Source, Any]:
    """The source and the value of a new container, from those of its items."""
    return Computed(pack, (Literal(kind), *(source for source, _ in parts))), pack(kind, *(value for _, value in parts))
