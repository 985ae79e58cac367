"""A segment's side effects, as typed records. `compilation/codegen.py` prints them as Python, which nothing parses."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tracer.ir.guards.sources import Source


@dataclass(frozen=True, slots=True)
class Constant:
    """An object that is the same on every call."""

    value: Any


@dataclass(frozen=True, slots=True)
class Gathered:
    """A value that existed before the segment. The guard evaluator gathers it from `Epilogue.gathered[position]`."""

    position: int


@dataclass(frozen=True, slots=True)
class GraphResult:
    position: int


@dataclass(frozen=True, slots=True)
class Local:
    """An object that an earlier `Reconstruct` has made."""

    number: int
    class_name: str


@dataclass(frozen=True, slots=True)
class CallTraced:
    """The driver's `call(function, *args)`, which runs a function under the tracer."""


@dataclass(frozen=True, slots=True)
class Call:
    function: Expression
    args: tuple[Expression, ...]
    keywords: tuple[tuple[str, Expression], ...] = ()

    @classmethod
    def of(cls, function: Callable[..., Any], *args: Expression) -> Call:
        return cls(Constant(function), args)


@dataclass(frozen=True, slots=True)
class Display:
    """A new list, tuple or dict. The items of a dict are its keys and values in turn."""

    kind: type
    items: tuple[Expression, ...] = ()


Expression = Constant | Gathered | GraphResult | Local | CallTraced | Call | Display


@dataclass(frozen=True, slots=True)
class Reconstruct:
    """Makes the real object for a value that traced code has made."""

    target: Local
    value: Expression


@dataclass(frozen=True, slots=True)
class Effect:
    """A call that is made for what it does: it changes an object or a mode, or writes output."""

    call: Call


@dataclass(frozen=True, slots=True)
class StoreAttribute:
    owner: Expression
    name: str
    value: Expression


Statement = Reconstruct | Effect | StoreAttribute


@dataclass(frozen=True)
class Epilogue:
    """What runs after the graph: the side effects in the program's order, and then the segment's result."""

    statements: tuple[Statement, ...]
    result: Expression
    gathered: tuple[Source, ...]


def parts_of(record: Statement | Expression) -> Iterator[Statement | Expression]:
    """The record itself and all expressions inside it, in the order of evaluation."""
    yield record
    inner: tuple[Expression, ...] = ()
    match record:
        case Call(function, args, keywords):
            inner = (function, *args, *(value for _, value in keywords))
        case Display(_, items):
            inner = items
        case Reconstruct(_, value) | Effect(value):
            inner = (value,)
        case StoreAttribute(owner, _, value):
            inner = (owner, value)
    for expression in inner:
        yield from parts_of(expression)


def needs_graph(statement: Statement) -> bool:
    """Whether the statement refers to a result of the graph."""
    return any(type(part) is GraphResult for part in parts_of(statement))
