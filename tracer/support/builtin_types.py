"""What guards and epilogues call for classes, containers, hashes and strings."""

from __future__ import annotations

import collections
from typing import Any

from tracer.cpython.flags import HAS_CACHED_LOOKUPS


def blank_class(metaclass: type, name: str, bases: tuple[type, ...], content: tuple[Any, ...]) -> type:
    return type.__new__(metaclass, name, bases, dict(content))


def named_tuple(args: tuple[Any, ...], kwargs: dict[str, Any]) -> type:
    return collections.namedtuple(*args, **kwargs)


class _Hashed:
    """Stands in for an object with this hash."""

    def __init__(self, number: int) -> None:
        self.number = number

    def __hash__(self) -> int:
        return self.number


def as_hash(number: int) -> int:
    """What `hash` gives for an object whose `__hash__` returns this number."""
    return hash(_Hashed(number))


def hash_of_parts(base: Any, *numbers: int) -> int:
    """The hash of a tuple or frozenset, as `base` says, whose items have these hashes."""
    return hash(base(map(_Hashed, numbers)))


def lasting_flags(cls: type) -> int:
    return cls.__flags__ & ~HAS_CACHED_LOOKUPS


def sum_of_numbers(start: Any, *items: Any) -> Any:
    return sum(items, start)


def has_own_doc(descriptor: property) -> bool:
    return descriptor.__doc__ is not getattr(descriptor.fget, "__doc__", None)


def holds_only_scalars(container: Any) -> bool:
    items = [*container, *container.values()] if type(container) is dict else container
    return all(item is None or is_plain_scalar(item) for item in items)


def is_plain_scalar(value: object) -> bool:
    return type(value) in (str, int, float, bool)


def escape_non_ascii(text: str) -> str:
    return text.encode("ascii", "backslashreplace").decode()


def joined(separator: str, *parts: str) -> str:
    return separator.join(parts)


def position_of(getter: Any) -> int:
    """The index that a named tuple's field descriptor reads."""
    return getter.__reduce__()[1][0]


def differs_from_the_rest(size: int, *scalars: Any) -> bool:
    """Whether the first group of `size` scalars differs from each later group."""
    return all(scalars[:size] != scalars[start : start + size] for start in range(size, len(scalars), size))


def holds_just(members: Any, base: Any, texts: frozenset[str]) -> bool:
    """Whether a set holds exactly these strings, in any order."""
    return base.__eq__(members, texts) and {*map(type, base.__iter__(members))} <= {str}


def table_size(members: Any, base: Any) -> int:
    return base.__sizeof__(members) - type(members).__basicsize__
