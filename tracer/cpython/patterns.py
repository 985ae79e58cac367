"""The intrinsics of the `match` statement."""

from __future__ import annotations

from typing import Any

from tracer.cpython.flags import MATCHES_SELF
from tracer.cpython.intrinsics import NULL, type_name
from tracer.cpython.versions import NOT_A_CLASS_PATTERN


def match_keys(subject: Any, keys: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """The subject's value for each key, or None if it lacks one."""
    seen = set()
    values = []
    for key in keys:
        if key in seen:
            raise ValueError(f"mapping pattern checks duplicate key ({key!r})")
        seen.add(key)
        value = subject.get(key, NULL)
        if value is NULL:
            return None
        values.append(value)
    return tuple(values)


def match_class(subject: object, cls: Any, keywords: tuple[str, ...], positional: int) -> tuple[Any, ...] | None:
    """The values for a class pattern's sub-patterns, or None if the subject doesn't match."""
    if not isinstance(cls, type):
        raise TypeError(NOT_A_CLASS_PATTERN)
    if not isinstance(subject, cls):
        return None
    names = _positional_names(cls, positional) if positional else ()
    values: list[object] = []
    if names is None:
        values.append(subject)
        names = ()
    seen = []
    for name in names + keywords:
        if type(name) is not str:
            raise TypeError(f"__match_args__ elements must be strings (got {type_name(type(name))})")
        if name in seen:
            raise TypeError(f"{type_name(cls)}() got multiple sub-patterns for attribute {name!r}")
        seen.append(name)
        value = getattr(subject, name, NULL)
        if value is NULL:
            return None
        values.append(value)
    return tuple(values)


def _positional_names(cls: type, count: int) -> tuple[Any, ...] | None:
    """The attributes that positional sub-patterns match, or None if, as for `int`, one matches the subject itself."""
    names: Any = getattr(cls, "__match_args__", NULL)
    matches_self = names is NULL and cls.__flags__ & MATCHES_SELF != 0
    if names is NULL:
        names = ()
    if type(names) is not tuple:
        raise TypeError(f"{type_name(cls)}.__match_args__ must be a tuple (got {type_name(type(names))})")
    allowed = 1 if matches_self else len(names)
    if count > allowed:
        plural = "" if allowed == 1 else "s"
        raise TypeError(f"{type_name(cls)}() accepts {allowed} positional sub-pattern{plural} ({count} given)")
    return None if matches_self else names[:count]
