"""Lists, tuples, dicts, sets and their subclasses. One from outside is read only as far as the code needs."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from tracer.variables.base import ClassVariable, VariableTracker, fixed_class
from tracer.variables.objects import ObjectVariable

Key = Hashable
"""Stands for a key in a real dict or set: a constant for itself, and an object's variable for the object."""


class SequenceVariable(ObjectVariable):
    items: Any
    loaded = True
    """False until the length is guarded. `items` then holds only what was appended."""
    stores: tuple[tuple[Any, VariableTracker], ...] = ()
    """Assignments to a list that isn't loaded, at indexes that change between calls. They precede all else."""
    popped = (0, 0)
    """How many items were taken from the front and from the back of the real one, until it is loaded."""


class TupleVariable(SequenceVariable):
    items: list[VariableTracker]

    def __init__(self, items: Iterable[VariableTracker] = (), cls: ClassVariable | None = None) -> None:
        self._cls = cls or fixed_class(tuple)
        self.fields = {}
        self.items = list(items)


class ListVariable(SequenceVariable):
    """A list, or a deque: `items` is a container of the same kind, so that its own methods can work on it."""

    moves = 0
    """How often items were added, removed or moved, which a deque's iterators notice."""

    def __init__(self, items: list[VariableTracker] | deque[VariableTracker], cls: ClassVariable | None = None) -> None:
        super().__init__(cls or fixed_class(type(items)))
        self.items = items


class DictVariable(ObjectVariable):
    loaded = True
    """False until the keys are guarded. `entries` then holds only those that were asked for or changed."""
    owner: Callable[[], ObjectVariable | None] | None = None
    """A weak reference to the new object whose `__dict__` this is, and without which it can't be built."""

    def __init__(self, cls: ClassVariable | None = None) -> None:
        super().__init__(cls or fixed_class(dict))
        self.entries: dict[Key, tuple[VariableTracker, VariableTracker] | None] = {}
        """Key and value. None: known to be absent, in a dict that isn't loaded."""
        self.journal: list[tuple[Key, bool]] = []
        """Stores (True) and deletions made before loading, which decide the order of the keys."""

    @property
    def base(self) -> Any:
        """The builtin whose methods keep this dict consistent."""
        return OrderedDict if issubclass(self.cls.value, OrderedDict) else dict


class SetVariable(ObjectVariable):
    """A set or frozenset. `keys` goes through the same operations as the real one, so it has the same order."""

    loaded = True
    """False until the members are guarded. `keys` then holds only what was added."""
    ordered = True
    """False if the order depends on the past of a set from outside."""

    def __init__(self, cls: ClassVariable | None = None) -> None:
        super().__init__(cls or fixed_class(set))
        self.keys: set[Key] = set()
        self.members: dict[Key, VariableTracker] = {}
        """The variable of each key, and perhaps of former ones."""
