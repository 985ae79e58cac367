"""Polyfills of `heapq` and `bisect`. They make the same comparisons as the real ones, so ties keep the same order."""

from __future__ import annotations

import _heapq
import bisect
import heapq
from typing import Any

from tracer.semantics.registry import replaces


def _max_heap_variants(name: str) -> list[Any]:
    """The max-heap form of a `heapq` function, under whichever names this Python has for it."""
    return [vars(_heapq)[each] for each in (f"_{name}_max", f"{name}_max") if each in vars(_heapq)]


def _precedes(one: Any, other: Any, is_maximum: bool) -> Any:
    return other < one if is_maximum else one < other


def _move_up(heap: list[Any], top: int, at: int, is_maximum: bool) -> None:
    while at > top and _precedes(heap[at], heap[parent := (at - 1) // 2], is_maximum):
        heap[at], heap[parent] = heap[parent], heap[at]
        at = parent


def _move_down(heap: list[Any], top: int, is_maximum: bool) -> None:
    at = top
    while (child := 2 * at + 1) < len(heap):
        if child + 1 < len(heap) and not _precedes(heap[child], heap[child + 1], is_maximum):
            child += 1
        heap[at], heap[child] = heap[child], heap[at]
        at = child
    _move_up(heap, top, at, is_maximum)


def _replace(heap: list[Any], item: Any, is_maximum: bool) -> Any:
    if not heap:
        raise IndexError("index out of range")
    first, heap[0] = heap[0], item
    _move_down(heap, 0, is_maximum)
    return first


def _pop(heap: list[Any], is_maximum: bool) -> Any:
    if not heap:
        raise IndexError("index out of range")
    last = heap.pop()
    return _replace(heap, last, is_maximum) if heap else last


@replaces(heapq.heappush)
def _push(heap: list[Any], item: Any, /) -> None:
    heap.append(item)
    _move_up(heap, 0, len(heap) - 1, False)


@replaces(heapq.heappushpop)
def _push_and_pop(heap: list[Any], item: Any, /) -> Any:
    return _replace(heap, item, False) if heap and heap[0] < item else item


@replaces(heapq.heappop)
def _pop_least(heap: list[Any], /) -> Any:
    return _pop(heap, False)


@replaces(*_max_heap_variants("heappop"))
def _pop_greatest(heap: list[Any], /) -> Any:
    return _pop(heap, True)


@replaces(heapq.heapreplace)
def _replace_least(heap: list[Any], item: Any, /) -> Any:
    return _replace(heap, item, False)


@replaces(*_max_heap_variants("heapreplace"))
def _replace_greatest(heap: list[Any], item: Any, /) -> Any:
    return _replace(heap, item, True)


@replaces(heapq.heapify)
def _heapify(heap: list[Any], /) -> None:
    for top in reversed(range(len(heap) // 2)):
        _move_down(heap, top, False)


@replaces(*_max_heap_variants("heapify"))
def _heapify_for_greatest(heap: list[Any], /) -> None:
    for top in reversed(range(len(heap) // 2)):
        _move_down(heap, top, True)


def _search(items: Any, wanted: Any, low: int, high: int | None, key: Any, after_equals: bool) -> int:
    if low < 0:
        raise ValueError("lo must be non-negative")
    high = len(items) if high is None or high == -1 else high
    while low < high:
        middle = (low + high) // 2
        rank = items[middle] if key is None else key(items[middle])
        if wanted < rank if after_equals else not rank < wanted:
            high = middle
        else:
            low = middle + 1
    return low


@replaces(bisect.bisect_left)
def _bisect_left(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> int:
    return _search(a, x, lo, hi, key, False)


@replaces(bisect.bisect_right)
def _bisect_right(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> int:
    return _search(a, x, lo, hi, key, True)


@replaces(bisect.insort_left)
def _insort_left(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> None:
    a.insert(_search(a, x if key is None else key(x), lo, hi, key, False), x)


@replaces(bisect.insort_right)
def _insort_right(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> None:
    a.insert(_search(a, x if key is None else key(x), lo, hi, key, True), x)
