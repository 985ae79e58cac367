"""Remembers the numbers and sizes that earlier traces met, to tell which of them change between calls."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from tracer.guards.sources import Argument, Element, Entry, Literal, Source

_CHANGES = object()


class History:
    def __init__(self) -> None:
        self._seen: dict[Hashable, Any] = {}

    def changes(self, source: Source, aspect: Hashable, value: Any) -> bool:
        """Notes the value, and tells whether this aspect of the source has ever had another."""
        key = _fingerprint(source), aspect
        first = self._seen.setdefault(key, value)
        if first is value or (type(first) is type(value) and repr(first) == repr(value)):
            return False
        self._seen[key] = _CHANGES
        return True

    def count(self, event: Hashable) -> int:
        """Notes that something has happened, and tells how often it has in all traces from this point."""
        self._seen[event] = self._seen.get(event, 0) + 1
        return self._seen[event]


def is_passed_in(source: Source) -> bool:
    """Whether a value is an argument or lies in a container that is one, rather than being some object's state."""
    while isinstance(source, (Element, Entry)):
        source = source.base
    return isinstance(source, Argument)


def _fingerprint(source: Any) -> int:
    """Equal for equal recipes. A collision only makes a number symbolic that need not have been."""
    if isinstance(source, Literal):
        return hash(source.value) if isinstance(source.value, (int, str)) else id(source.value)
    if isinstance(source, tuple):
        return hash(tuple(map(_fingerprint, source)))
    if not isinstance(source, Source):
        return hash(source)
    state = source.__dict__
    if "fingerprint" not in state:
        parts = (_fingerprint(state[name]) for name in source.__match_args__)  # type: ignore[attr-defined]
        state["fingerprint"] = hash((type(source), *parts))
    return state["fingerprint"]
