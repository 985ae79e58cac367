"""Polyfills for the parts of Python that call back into the program. They are traced just as the program is.

Their frames sit on the interpreter's stack, so a graph break below one costs no more than any other. A first
parameter named `attempt` is a call that has been started already; see `descriptors.chain`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tracer.cpython.instructions import Marker


def or_if_raises(attempt: Callable[[], Any], kind: type[BaseException], default: Any) -> Any:
    try:
        return attempt()
    except kind:
        return default


def succeeds(attempt: Callable[[], Any]) -> bool:
    try:
        attempt()
    except AttributeError:
        return False
    return True


def or_getattr(attempt: Callable[[], Any], fallback: Callable[[str], Any], name: str) -> Any:
    try:
        return attempt()
    except AttributeError:
        pass
    return fallback(name)


def or_next_operand(attempt: Callable[[], Any], others: tuple[Any, ...], last_resort: Any, *operands: Any) -> Any:
    """Finishes a binary operator: tries the `others` while the result is NotImplemented, and then `last_resort`."""
    result = attempt()
    for method, left, right in others:
        if result is NotImplemented:
            result = method(left, right)
    return last_resort(*operands) if result is NotImplemented else result


def then(attempt: Callable[[], Any], function: Callable[[Any], Any]) -> Any:
    return function(attempt())


def inverted(attempt: Callable[[], Any]) -> Any:
    result = attempt()
    return result if result is NotImplemented else not result


def initialised(attempt: Callable[[], Any], instance: Any) -> Any:
    result = attempt()
    if result is not None:
        raise TypeError(f"__init__() should return None, not {type(result).__name__!r}")
    return instance


def drained(function: Any, before: tuple[Any, ...], iterable: Iterable[Any], /, *after: Any, **kwargs: Any) -> Any:
    """Calls a function that wants all of an iterable, with its items in a list."""
    items = []
    for item in iterable:
        items.append(item)
    return function(*before, items, *after, **kwargs)


def extend(add: Callable[[Any, Any], Any], container: Any, iterable: Iterable[Any]) -> None:
    for item in iterable:
        add(container, item)


def update_dict(store: Callable[[Any, Any, Any], Any], mapping: Any, other: Any, extra: dict[str, Any]) -> None:
    if hasattr(other, "keys"):
        for key in other.keys():
            store(mapping, key, other[key])
    else:
        for index, element in enumerate(other):
            pair = tuple(element)
            if len(pair) != 2:
                raise ValueError(f"dictionary update sequence element #{index} has length {len(pair)}; 2 is required")
            store(mapping, pair[0], pair[1])
    for key in extra:
        store(mapping, key, extra[key])


def from_keys(cls: Any, keys: Iterable[Any], value: Any) -> Any:
    mapping = cls()
    for key in keys:
        mapping[key] = value
    return mapping


def fill_missing(mapping: Any, key: Any) -> Any:
    mapping[key] = value = mapping.default_factory()
    return value


def by_index(sequence: Any) -> Iterator[Any]:
    index = 0
    while True:
        try:
            item = sequence[index]
        except (IndexError, StopIteration):
            return
        yield item
        index += 1


def backwards_by_index(sequence: Any, length: int) -> Iterator[Any]:
    for index in range(length - 1, -1, -1):
        yield sequence[index]


def until_sentinel(function: Callable[[], Any], sentinel: Any) -> Iterator[Any]:
    while True:
        try:
            item = function()
        except StopIteration:
            return
        if item is sentinel or sentinel == item:
            return
        yield item


def search(iterable: Iterable[Any], wanted: Any) -> bool:
    for item in iterable:
        if item is wanted or item == wanted:
            return True
    return False


def next_of_zip(iterators: tuple[Iterator[Any], ...], strict: bool) -> tuple[Any, ...]:
    items: list[Any] = []
    for iterator in iterators:
        try:
            items.append(next(iterator))
        except StopIteration:
            break
    else:
        if items:
            return tuple(items)
    if strict and items:
        raise ValueError(f"zip() argument {len(items) + 1} is shorter than argument{_up_to(len(items))}")
    for index in range(1, len(iterators) if strict else 0):
        if next(iterators[index], items) is not items:
            raise ValueError(f"zip() argument {index + 1} is longer than argument{_up_to(index)}")
    raise StopIteration


def _up_to(count: int) -> str:
    return " 1" if count == 1 else f"s 1-{count}"


def numbered(attempt: Callable[[], Any], advance_enumerate: Callable[[Any], int], counter: Any) -> tuple[int, Any]:
    """The `__next__` of `enumerate`, where `attempt` steps the inner iterator."""
    item = attempt()
    if item is Marker.EXHAUSTED:
        raise StopIteration
    return advance_enumerate(counter), item


def next_of_map(function: Callable[..., Any], iterators: tuple[Iterator[Any], ...]) -> Any:
    items = []
    for iterator in iterators:
        items.append(next(iterator))
    return function(*items)


def next_of_filter(function: Callable[[Any], Any] | None, iterator: Iterator[Any]) -> Any:
    while True:
        item = next(iterator)
        if item if function is None else function(item):
            return item


def close_generator(generator: Any, gives_result: bool) -> Any:
    try:
        generator.throw(GeneratorExit())
    except GeneratorExit:
        return None
    except StopIteration as stop:
        return stop.value if gives_result else None
    raise RuntimeError("generator ignored GeneratorExit")


def any_of(iterable: Iterable[Any]) -> bool:
    for item in iterable:
        if item:
            return True
    return False


def all_of(iterable: Iterable[Any]) -> bool:
    for item in iterable:
        if not item:
            return False
    return True


def sum_of(iterable: Iterable[Any], total: Any) -> Any:
    """The polyfill of `sum`. Leading numbers go to the real `sum`, which rounds less than adding one by one does."""
    iterator = iter(iterable)
    numbers: list[float] = []
    if type(total) is int or type(total) is float:
        for item in iterator:
            if type(item) is not int and type(item) is not float:
                total = sum(numbers, total) + item
                break
            numbers.append(item)
        else:
            return sum(numbers, total)
    for item in iterator:
        total = total + item
    return total


def extreme(function: Any, beats: Callable[[Any, Any], Any], iterable: Iterable[Any], key: Any, default: Any) -> Any:
    """The polyfill of `min` and `max`. `default` is a tuple that holds the default, or is empty if there is none."""
    found, best, best_rank = False, None, None
    for item in iterable:
        rank = item if key is None else key(item)
        if not found or beats(rank, best_rank):
            found, best, best_rank = True, item, rank
    if found:
        return best
    return default[0] if default else function(())


def sort_by_key(items: list[Any], key: Callable[[Any], Any], arrange: Callable[..., None], reverse: bool) -> None:
    ranks = []
    for item in list.__iter__(items):
        ranks.append(key(item))
    arrange(items, ranks, reverse)


def arrange(items: list[Any], ranks: list[Any], reverse: bool) -> None:
    """Sorts the items by their ranks."""
    order = sorted(range(len(ranks)), key=ranks.__getitem__, reverse=reverse)
    list.__setitem__(items, slice(None), [list.__getitem__(items, index) for index in order])


def listed_for_sorting(iterable: Iterable[Any], options: dict[str, Any]) -> list[Any]:
    """Lists the items. This is a function of its own so that `builtins/sets.py` can model it for sets."""
    return list(iterable)


def sorted_list(iterable: Iterable[Any], /, **options: Any) -> list[Any]:
    items = listed_for_sorting(iterable, options)
    items.sort(**options)
    return items
