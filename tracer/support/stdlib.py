"""What guards and epilogues call for `random`, `copy`, `contextvars` and `typing`."""

from __future__ import annotations

import copyreg
from contextvars import Context, ContextVar
from random import Random
from typing import Any

from tracer.ir.guards.sources import MISSING
from tracer.support.objects import call_by_names


def default_of(variable: ContextVar[Any]) -> Any:
    try:
        return Context().run(variable.get)
    except LookupError:
        return MISSING


def slot_names(cls: type) -> tuple[str, ...]:
    return tuple(copyreg._slotnames(cls))  # type: ignore[attr-defined]


def draw(state: Any, method: Any, names: tuple[str, ...], *values: Any) -> tuple[Any, Any]:
    """Calls a method of `Random` on a new stream with this state. Returns the result and the next state."""
    stream = Random.__new__(Random)
    stream.setstate(state)
    return really_draw(stream, method, names, *values), stream.getstate()


def really_draw(stream: Random, method: Any, names: tuple[str, ...], *values: Any) -> Any:
    return call_by_names(method, names, stream, *values)


def shuffled(stream: Random, items: list[Any]) -> list[Any]:
    stream.shuffle(items := list(items))
    return items


def unseeded_stream() -> Random:
    stream = Random.__new__(Random)
    stream.gauss_next = None  # type: ignore[attr-defined]
    return stream


def is_plain_stream(stream: Random) -> bool:
    return type(stream) is Random and len(vars(stream)) == 1


def annotations_of(cls: type) -> Any:
    return vars(type)["__annotations__"].__get__(cls)
