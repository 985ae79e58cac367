"""Trackers for the iterators of builtin containers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tracer.ir.side_effects import Call, Constant, Display, Expression
from tracer.reasons import UNSUPPORTED_ARGUMENTS, AbortTrace
from tracer.support.iterators import InvalidatedIterator, advanced, positioned
from tracer.variables.base import ClassVariable, Codegen, VariableTracker
from tracer.variables.containers import DictVariable, Key, SetVariable
from tracer.variables.objects import ObjectVariable

_EXHAUSTED = Call.of(iter, Display(tuple))


class SequenceIterator(ObjectVariable):
    """An iterator that walks a sequence by index, and so sees it grow as Python's iterators do."""

    watched_container: tuple[Any, int] | None = None
    """The set or deque that must not change during iteration, with its size or its count of moves at the start."""

    def __init__(self, cls: ClassVariable, sequence: VariableTracker, start: Callable[[Any], Any], index: int) -> None:
        super().__init__(cls)
        self.sequence: VariableTracker | None = sequence
        """None once the end was reached."""
        self.start = start
        """The method that makes the real iterator, such as `list.__iter__` or `list.__reversed__`."""
        self.first = self.index = index
        self.step = -1 if start.__name__ == "__reversed__" else 1

    @property
    def error_message(self) -> str | None:
        """The message of the RuntimeError that the next step raises, if it does."""
        container, size = self.watched_container or (None, 0)
        if isinstance(container, SetVariable):
            return "Set changed size during iteration" if len(container.keys) != size else None
        return "deque mutated during iteration" if container is not None and container.moves != size else None

    @property
    def progress(self) -> int:
        return self.index

    def children(self) -> Iterator[VariableTracker]:
        return filter(None, (self.sequence, self.watched_container and self.watched_container[0]))

    def reconstruct(self, codegen: Codegen) -> Expression:
        if self.sequence is None:
            return _EXHAUSTED
        if self.error_message is not None:
            return Call.of(InvalidatedIterator, Constant(self.error_message))
        fresh = codegen.call(self.start, self.sequence)
        if hasattr(self.cls.value, "__setstate__") and self.start.__objclass__ is not range:  # type: ignore[attr-defined]
            return Call.of(positioned, fresh, Constant(self.index))
        return Call.of(advanced, fresh, Constant(abs(self.index - self.first)))


class DictIterator(ObjectVariable):
    """An iterator over the keys that a dict had when it was made. It notices changes as Python's iterators do."""

    def __init__(self, cls: ClassVariable, mapping: DictVariable, view: str, backwards: bool) -> None:
        super().__init__(cls)
        self.mapping = mapping
        self.view = view
        """The name of the method that gives the view: "keys", "values" or "items"."""
        self.backwards = backwards
        self.keys: list[Key] = list(reversed(mapping.entries) if backwards else mapping.entries)
        self.index = 0

    def require_same_keys(self) -> None:
        """Aborts the trace if a plain dict has new keys but the same size, since its hash table then decides."""
        entries, keys = self.mapping.entries, self.keys
        if not self.mapping.changed or self.mapping.base is not dict or self.index > len(keys):
            return
        if 0 < len(keys) == len(entries) and next(reversed(entries)) is not keys[0 if self.backwards else -1]:
            raise AbortTrace(UNSUPPORTED_ARGUMENTS, function="next", arguments="a dict whose keys have just changed")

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

    @property
    def progress(self) -> int:
        return self.index

    def children(self) -> Iterator[VariableTracker]:
        yield self.mapping

    def reconstruct(self, codegen: Codegen) -> Expression:
        self.require_same_keys()
        if self.error_message is not None:
            return Call.of(InvalidatedIterator, Constant(self.error_message))
        if self.index >= len(self.keys) + (self.mapping.base is dict):
            return _EXHAUSTED
        view = codegen.call(getattr(self.mapping.base, self.view), self.mapping)
        return Call.of(advanced, Call.of(reversed if self.backwards else iter, view), Constant(self.index))


class RealIterator(ObjectVariable):
    """An iterator from outside, such as that of a loop with a break in it. Its position is never guarded."""

    taken = 0
    """How many items traced code has taken from it."""
