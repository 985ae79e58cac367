"""Looks into real builtin iterators without advancing them, by way of what they tell `pickle`."""

from __future__ import annotations

import ctypes
import gc
import itertools
from typing import Any

from tracer.cpython.dict_iterators import DICT_ITERATORS, copy_of
from tracer.cpython.instructions import Marker

_LIST_ITERATOR: type = type(iter([]))
_REVERSED_LIST_ITERATOR: type = type(reversed([]))
_TUPLE_ITERATOR: type = type(iter(()))
RANGE_ITERATOR: type = type(iter(range(0)))
_RANGE_ITERATORS: frozenset[type] = frozenset({RANGE_ITERATOR, type(iter(range(1 << 70)))})
_TEXT_ITERATORS: frozenset[type] = frozenset(type(iter(text)) for text in ("a", "\u20ac", b"a"))

SEQUENCE_ITERATORS = frozenset(
    {*_RANGE_ITERATORS, *DICT_ITERATORS, *_TEXT_ITERATORS, _LIST_ITERATOR, _REVERSED_LIST_ITERATOR, _TUPLE_ITERATOR}
)
"""The types that `peek`, `container_of` and `skip` take."""


def peek(iterator: Any, ahead: int) -> Any:
    """The item that comes after `ahead` others, or EXHAUSTED.

    For a dict this takes time in proportion to `ahead`, and raises RuntimeError if the next step would.
    """
    cls = type(iterator)
    if cls not in SEQUENCE_ITERATORS:
        raise TypeError(f"can't look ahead in a {cls.__name__}")
    if cls in DICT_ITERATORS:
        return next(itertools.islice(copy_of(iterator), ahead, None), Marker.EXHAUSTED)
    _, (items,), *state = iterator.__reduce__()
    start = state[0] or 0 if state else 0
    index = start - ahead if cls is _REVERSED_LIST_ITERATOR else start + ahead
    # Like the iterators, this passes over the methods of a subclass.
    base: Any = next(kind for kind in (range, list, tuple, str, bytes) if issubclass(type(items), kind))
    if index < 0 or (cls is _REVERSED_LIST_ITERATOR and start >= base.__len__(items)):
        return Marker.EXHAUSTED
    try:
        return base.__getitem__(items, index)
    except IndexError:
        return Marker.EXHAUSTED


def container_of(iterator: Any) -> Any:
    """The list or dict that the iterator walks; None if it walks something immutable or has let go of it."""
    cls = type(iterator)
    if cls is _LIST_ITERATOR or cls is _REVERSED_LIST_ITERATOR:
        _, (items,), *state = iterator.__reduce__()
        return items if state else None
    if cls in DICT_ITERATORS:
        return next((held for held in gc.get_referents(iterator) if issubclass(type(held), dict)), None)
    return None


def skip(iterator: Any, count: int) -> None:
    """Calls `next` up to `count` times."""
    next(itertools.islice(iterator, count, count), None)


def advance_enumerate(counter: enumerate[Any]) -> int:
    """Gives an `enumerate`'s next index and moves it on, but not the iterator inside, which a trace steps itself."""
    stored = ctypes.c_ssize_t.from_address(id(counter) + object.__basicsize__)
    index: int = stored.value
    if index != parts_of(counter)[1]:
        raise OverflowError("the count of this enumerate is out of reach")
    stored.value += 1
    return index


def parts_of(iterator: Any) -> tuple[Any, Any]:
    """What one of the builtins that wrap iterators holds.

    zip: its iterators, and whether it is strict. enumerate: its iterator and the next index. map: its function and
    its iterators. filter: its function and its iterator. Raises TypeError for others, and for a strict map.
    """
    cls = type(iterator)
    if cls not in (zip, enumerate, map, filter):
        raise TypeError(f"can't take a {cls.__name__} apart")
    _, parts, *state = iterator.__reduce__()
    strict = bool(state and state[0])
    if cls is zip:
        return parts, strict
    if strict:
        raise TypeError("can't take a strict map apart")
    return (parts[0], parts[1:]) if cls is map else (parts[0], parts[1])
