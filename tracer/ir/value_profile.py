"""Remembers the numbers and sizes that earlier traces met, to tell which of them change between calls."""

from __future__ import annotations

import types
import zlib
from collections import Counter
from collections.abc import Hashable
from typing import Any

from tracer.ir.guards.sources import Literal, Source

GRADIENTS_COME_AND_GO = "gradients"
"""Among the unstable sites, this says that other parameters have a gradient in each call."""

_CHANGES = ...
_MOST_VALUES = 12
_NAMED = (type, types.FunctionType, types.BuiltinFunctionType, types.MethodDescriptorType)


class ValueProfile:
    """The values that traces from one entry point have met. A number or size that has changed becomes symbolic."""

    def __init__(self) -> None:
        self.unstable_sites: set[Hashable] = set()
        """The places in the code that have specialised on too many values. A function's entry points share this set."""
        self.tensor_ranges: set[Hashable] = set()
        """The places that have made a `range` whose loop added operators."""
        self._specialised: dict[int, set[Hashable]] = {}
        self._seen: dict[Hashable, Any] = {}
        self._counts: Counter[Hashable] = Counter()
        self.conditions_hold = True
        """False once a graph has failed that assumed, of a branch whose one side raises, that it takes the other."""

    def changes(self, source: Source, aspect: Hashable, value: Any) -> bool:
        """Notes the value, and tells whether this aspect of the source has ever had another."""
        return self._note((_fingerprint(source), aspect), value)

    def keeps_changing(self, place: Hashable, source: Source, value: Hashable, has_changed: bool) -> bool:
        """Notes a value that is about to be specialised, and tells whether this place should stop specialising."""
        values = self._specialised.setdefault(_fingerprint(source), set())
        values.add(value)
        if len(values) > _MOST_VALUES:
            self.unstable_sites.add(place)
        return (has_changed or len(values) > 1) and place in self.unstable_sites

    def known(self) -> dict[Hashable, Any]:
        """The values seen so far, which another process can `learn` along with a stored segment."""
        return self._seen

    def learn(self, known: dict[Hashable, Any]) -> None:
        for key, value in known.items():
            self._note(key, value)

    def _note(self, key: Hashable, value: Any) -> bool:
        first = self._seen.setdefault(key, value)
        if first is value or (type(first) is type(value) and repr(first) == repr(value)):
            return False
        self._seen[key] = _CHANGES
        return True

    def count(self, event: Hashable) -> int:
        """Notes that something has happened, and tells how often it has in all traces from this entry point."""
        self._counts[event] += 1
        return self._counts[event]


def _fingerprint(source: Any) -> int:
    """A hash that is equal for equal sources, in any process. A collision only makes a number symbolic needlessly."""
    if isinstance(source, Literal):
        return _fingerprint(source.value) if type(source.value) in (int, float, str, tuple) else _by_name(source.value)
    if isinstance(source, tuple):
        return hash(tuple(map(_fingerprint, source)))
    if isinstance(source, str):
        return zlib.crc32(source.encode(errors="replace"))
    if not isinstance(source, Source):
        return hash(source) if isinstance(source, (int, float)) else _by_name(source)
    state = source.__dict__
    if "fingerprint" not in state:
        parts = (_fingerprint(state[name]) for name in source.__match_args__)  # type: ignore[attr-defined]
        state["fingerprint"] = hash((_by_name(type(source)), *parts))
    return state["fingerprint"]


def _by_name(value: Any) -> int:
    return _fingerprint(value.__qualname__) if isinstance(value, _NAMED) else id(value)
