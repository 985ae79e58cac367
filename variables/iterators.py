"""The iterators of builtin containers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracer.variables.base import ClassVariable, VariableTracker
from tracer.variables.containers import DictVariable, Key, SetVariable
from tracer.variables.objects import ObjectVariable


class SequenceIterator(ObjectVariable):
    """Walks a sequence by index, and so sees it grow as Python's iterators do."""

    watched_container: tuple[Any, int] | None = None
    """The set or deque that must not change meanwhile, and its size or its count of moves."""

    def __init__(self, cls: ClassVariable, sequence: VariableTracker, start: Callable[[Any], Any], index: int) -> None:
        super().__init__(cls)
        self.sequence: VariableTracker | None = sequence
        """None once the end was reached."""
        self.start = start
        """What makes such an iterator: `list.__iter__`, `list.__reversed__`."""
        self.first = self.index = index
        self.step = -1 if start.__name__ == "__reversed__" else 1

    @property
    def error_message(self) -> str | None:
        """The message of the RuntimeError that the next step raises, if it does."""
        container, size = self.watched_container or (None, 0)
        if isinstance(container, SetVariable):
            return "Set changed size during iteration" if len(container.keys) != size else None
        return "deque mutated during iteration" if container is not None and container.moves != size else None


class DictIterator(ObjectVariable):
    def __init__(self, cls: ClassVariable, mapping: DictVariable, view: str, backwards: bool) -> None:
        super().__init__(cls)
        self.mapping = mapping
        self.view = view
        """The name of the method that gives the view: "keys", "values" or "items"."""
        self.backwards = backwards
        self.keys: list[Key] = list(reversed(mapping.entries) if backwards else mapping.entries)
        self.index = 0

    @property
    def is_rekeyed(self) -> bool:
        """Whether a plain dict has other keys but as many. What its iterator does then depends on its hash table."""
        entries, keys = self.mapping.entries, self.keys
        if not self.mapping.changed or self.mapping.base is not dict or self.index > len(keys):
            return False
        return 0 < len(keys) == len(entries) and next(reversed(entries)) is not keys[0 if self.backwards else -1]

    @property
    def error_message(self) -> str | None:
        """The message of the RuntimeError that the next step raises, if it does."""
        mapping = self.mapping
        if not mapping.changed or self.index > len(self.keys):
            return None
        if mapping.base is dict:
            return "dictionary changed size during iteration" if len(mapping.entries) != len(self.keys) else None
        keys = list(reversed(mapping.entries) if self.backwards else mapping.entries)
        return "OrderedDict mutated during iteration" if self.index < len(self.keys) and keys != self.keys else None


class RealIterator(ObjectVariable):
    """An iterator from outside, such as that of a loop with a break in it. Its position is never guarded."""

    taken = 0
