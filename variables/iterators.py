"""The iterators of builtin containers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracer.variables.base import ClassVariable, VariableTracker
from tracer.variables.containers import DictVariable, Key
from tracer.variables.objects import ObjectVariable


class SequenceIterator(ObjectVariable):
    """Walks a sequence by index, and so sees it grow as Python's iterators do."""

    steady: tuple[Any, int] | None = None
    """The set or deque that must not change meanwhile, and its size."""

    def __init__(self, cls: ClassVariable, sequence: VariableTracker, start: Callable[[Any], Any], index: int) -> None:
        super().__init__(cls)
        self.sequence: VariableTracker | None = sequence
        """None once the end was reached."""
        self.start = start
        """What makes such an iterator: `list.__iter__`, `list.__reversed__`."""
        self.first = self.index = index
        self.step = -1 if start.__name__ == "__reversed__" else 1


class DictIterator(ObjectVariable):
    def __init__(self, cls: ClassVariable, mapping: DictVariable, view: str, backwards: bool) -> None:
        super().__init__(cls)
        self.mapping = mapping
        self.view = view
        """The name of the method that gives the view: "keys", "values" or "items"."""
        self.backwards = backwards
        self.keys: list[Key] = list(reversed(mapping.entries) if backwards else mapping.entries)
        self.index = 0


class RealIterator(ObjectVariable):
    """An iterator from outside, such as that of a loop with a break in it. Its position is never guarded."""

    taken = 0
