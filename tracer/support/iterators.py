"""Reads the state of builtin and `itertools` iterators, and reconstructs those that traced code has left half used."""

from __future__ import annotations

import ast
import functools
import gc
import itertools
import operator
from collections.abc import Iterator
from typing import Any, NoReturn

from tracer.cpython.iterators import skip

ENDLESS = -1
BATCHED = [itertools.batched] if hasattr(itertools, "batched") else []
TAKE_A_FUNCTION = (itertools.dropwhile, itertools.takewhile, itertools.filterfalse, itertools.starmap)
SELECTIONS = (itertools.permutations, itertools.combinations, itertools.combinations_with_replacement)
IDLE_ARGUMENTS: dict[Any, tuple[Any, ...]] = {
    **dict.fromkeys((itertools.chain, itertools.zip_longest, itertools.product), ((),)),
    **dict.fromkeys((itertools.cycle, itertools.accumulate, itertools.pairwise, itertools.groupby), ((),)),
    **dict.fromkeys((itertools.islice, *SELECTIONS, *BATCHED), ((), 1)),
    **dict.fromkeys((itertools.compress, *TAKE_A_FUNCTION), ((), ())),
}
"""For each class, arguments that make an instance which is never asked for an item."""


def make_zip(iterators: tuple[Any, ...], strict: bool) -> Any:
    return zip(*iterators, strict=strict)


def make_map(function: Any, iterators: tuple[Any, ...]) -> Any:
    return map(function, *iterators)


@functools.cache
def _continued(base: Any) -> Any:
    class Continued(base):
        __slots__ = ("items",)

        def __next__(self) -> Any:
            return next(self.items)

        def __reduce__(self, *state: Any) -> NoReturn:
            raise TypeError(f"cannot pickle an 'itertools.{base.__name__}' object that traced code has made")

        __setstate__ = __reduce__

    Continued.__name__ = Continued.__qualname__ = base.__name__
    Continued.__module__ = base.__module__
    return Continued


def continue_with(base: Any, items: Iterator[Any]) -> Any:
    """An instance of a subclass of the `itertools` class `base` that yields `items`."""
    iterator = _continued(base)(*IDLE_ARGUMENTS[base])
    iterator.items = items
    return iterator


def state_of_count(counter: Any) -> tuple[Any, Any]:
    """The next number and the step of an `itertools.count`. Only its `repr` tells them on every Python."""
    start, _, step = repr(counter).removeprefix("count(").removesuffix(")").partition(", ")
    return int(start) if start.isdecimal() else ast.literal_eval(start), ast.literal_eval(step) if step else 1


def make_repeat(item: Any, left: int) -> Any:
    return itertools.repeat(item) if left == ENDLESS else itertools.repeat(item, left)


def state_of_repeat(repeater: Any) -> tuple[Any, int]:
    return gc.get_referents(repeater)[-1], operator.length_hint(repeater, ENDLESS)


class InvalidatedIterator:
    """Stands for an iterator whose container has changed during iteration. Every step raises a RuntimeError."""

    def __init__(self, error_message: str) -> None:
        self.error_message = error_message

    def __iter__(self) -> InvalidatedIterator:
        return self

    def __next__(self) -> Any:
        raise RuntimeError(self.error_message)


def positioned(iterator: Any, index: int) -> Any:
    iterator.__setstate__(index)
    return iterator


def advanced(iterator: Any, count: int) -> Any:
    skip(iterator, count)
    return iterator
