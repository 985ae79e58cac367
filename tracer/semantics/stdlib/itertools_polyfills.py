"""Polyfills of the iterators of `itertools`, mostly as generators. They take each item when the real ones would.

`iterator_tools.py` finds most by their class's name. None uses `yield from`, which would close the program's own
generators along with these.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

_END = object()


def chain(iterables: Iterator[Iterable[Any]]) -> Iterator[Any]:
    for iterable in iterables:
        for item in iterable:  # noqa: UP028
            yield item


def cycle(iterator: Iterator[Any]) -> Iterator[Any]:
    saved = []
    for item in iterator:
        saved.append(item)
        yield item
    while saved:
        for item in saved:
            yield item


def islice(iterator: Iterator[Any], start: int, stop: int | None, step: int) -> Iterator[Any]:
    position, wanted = 0, start
    while position < start or stop is None or position < stop:
        if (item := next(iterator, _END)) is _END:
            return
        position += 1
        if position > wanted:
            wanted += step
            yield item


def accumulate(iterator: Iterator[Any], function: Callable[[Any, Any], Any] | None, initial: Any) -> Iterator[Any]:
    total = next(iterator, _END) if initial is None else initial
    if total is not _END:
        yield total
        for item in iterator:
            total = total + item if function is None else function(total, item)
            yield total


def compress(data: Iterator[Any], selectors: Iterator[Any]) -> Iterator[Any]:
    return map(lambda pair: pair[0], filter(lambda pair: pair[1], zip(data, selectors, strict=False)))


def dropwhile(predicate: Callable[[Any], Any], iterator: Iterator[Any]) -> Iterator[Any]:
    dropping = True
    for item in iterator:
        if not (dropping and predicate(item)):
            dropping = False
            yield item


def takewhile(predicate: Callable[[Any], Any], iterator: Iterator[Any]) -> Iterator[Any]:
    for item in iterator:
        if not predicate(item):
            return
        yield item


def filterfalse(predicate: Callable[[Any], Any] | None, iterator: Iterator[Any]) -> Iterator[Any]:
    return filter(lambda item: not (item if predicate is None else predicate(item)), iterator)


def starmap(function: Callable[..., Any], iterator: Iterator[Any]) -> Iterator[Any]:
    return map(lambda arguments: function(*tuple(arguments)), iterator)


def pairwise(iterator: Iterator[Any]) -> Iterator[Any]:
    previous = _END
    for item in iterator:
        if previous is not _END:
            yield previous, item
        previous = item


def zip_longest(iterators: list[Any], filler: Any) -> Iterator[Any]:
    active = len(iterators)
    while active:
        row = []
        for index, iterator in enumerate(iterators):
            item = filler if iterator is None else next(iterator, _END)
            if item is _END:
                iterators[index], item, active = None, filler, active - 1
                if not active:
                    return
            row.append(item)
        yield tuple(row)


def batched(iterator: Iterator[Any], size: int, strict: bool) -> Iterator[Any]:
    while batch := tuple(islice(iterator, 0, size, 1)):
        if strict and len(batch) < size:
            raise ValueError("batched(): incomplete batch")
        yield batch


def tee(iterator: Iterator[Any], link: list[Any]) -> Iterator[Any]:
    """One branch of a `tee`. All branches walk one linked list, whose links are empty or hold an item and the next."""
    while True:
        if not link:
            if (item := next(iterator, _END)) is _END:
                return
            link += item, []
        item, link = link
        yield item


def groupby(iterator: Iterator[Any], key: Callable[[Any], Any] | None) -> Iterator[Any]:
    ahead: list[Any] = []  # The key and the item that have been taken and not yet given out.
    groups = 0

    def look_ahead() -> bool:
        if not ahead and (item := next(iterator, _END)) is not _END:
            ahead.extend((item if key is None else key(item), item))
        return bool(ahead)

    def is_next(label: Any) -> bool:
        return look_ahead() and (label is ahead[0] or label == ahead[0])

    def members(label: Any, group: int) -> Iterator[Any]:
        while group == groups and is_next(label):
            item = ahead[1]
            ahead.clear()
            yield item

    while look_ahead():
        label = ahead[0]
        yield label, members(label, groups)
        groups += 1
        while is_next(label):
            ahead.clear()
