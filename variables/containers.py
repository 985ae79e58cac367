"""Trackers for lists, tuples, dicts, sets and slices. A container from outside is read only as far as is needed."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain
from typing import Any

from tracer.ir.side_effects import Call, Constant, Display, Effect, Expression
from tracer.support import set_recipes
from tracer.variables.base import ClassVariable, Codegen, LazyVariable, VariableTracker, fixed_class
from tracer.variables.objects import ObjectVariable

Key = Hashable
"""Stands for a key in a real dict or set: a constant for itself, and an object's variable for the object."""


class SequenceVariable(ObjectVariable):
    """The base of tuples, lists and deques. `semantics/protocol/sequences.py` loads the items of those from outside."""

    items: Any
    loaded = True
    """False until the length is guarded. `items` then holds only what was appended."""
    stores: tuple[tuple[Any, VariableTracker], ...] = ()
    """Assignments to a list that isn't loaded, at indexes that change between calls. They precede other changes."""
    popped = (0, 0)
    """How many items were taken from the front and from the back of the real sequence before it was loaded."""

    def children(self) -> Iterator[VariableTracker]:
        return chain(super().children(), self.items, (item for _, item in self.stores))


class TupleVariable(SequenceVariable):
    """A tuple, or an instance of a subclass such as a named tuple or `torch.Size`."""

    items: list[VariableTracker]

    def __init__(self, items: Iterable[VariableTracker] = (), cls: ClassVariable | None = None) -> None:
        self._cls = cls or fixed_class(tuple)
        self.fields = {}
        self.items = list(items)

    def reconstruct(self, codegen: Codegen) -> Expression:
        plain = codegen.display(tuple, self.items)
        if self.cls.value is tuple:
            return plain
        return Call.of(self.allocator or self.cls.value.__new__, codegen.reference(self.cls), plain)


class ListVariable(SequenceVariable):
    """A list, or a deque: `items` is a container of the same kind, so that its own methods can work on it."""

    moves = 0
    """How often items were added, removed or moved, which a deque's iterators notice."""

    def __init__(self, items: list[VariableTracker] | deque[VariableTracker], cls: ClassVariable | None = None) -> None:
        super().__init__(cls or fixed_class(type(items)))
        self.items = items

    def reconstruct(self, codegen: Codegen) -> Expression:
        return Display(list) if self.cls.value is list else codegen.call(type(self.items).__new__, self.cls)

    def fill(self, codegen: Codegen) -> None:
        real, items = codegen.reference(self), codegen.display(list, self.items)
        if isinstance(self.items, deque):
            codegen.add(Effect(Call.of(deque.__init__, real, items, Constant(self.items.maxlen))))
        elif self.items:
            codegen.add(Effect(Call.of(list.extend, real, items)))
        super().fill(codegen)


class DictVariable(ObjectVariable):
    """A dict, or an instance of a subclass. `semantics/protocol/mappings.py` reads and changes its entries."""

    loaded = True
    """False until the keys are guarded. `entries` then holds only those that were asked for or changed."""
    owner: Callable[[], ObjectVariable | None] | None = None
    """A weak reference to the new object whose `__dict__` this is, and without which it can't be reconstructed."""

    def __init__(self, cls: ClassVariable | None = None) -> None:
        super().__init__(cls or fixed_class(dict))
        self.entries: dict[Key, tuple[VariableTracker, VariableTracker] | None] = {}
        """The variables of each key and its value. In a dict that isn't loaded, None marks a key as absent."""
        self.journal: list[tuple[Key, bool]] = []
        """Stores (True) and deletions made before loading, which decide the order of the keys."""

    @property
    def base(self) -> Any:
        """The builtin whose methods keep this dict consistent."""
        return OrderedDict if issubclass(self.cls.value, OrderedDict) else dict

    def children(self) -> Iterator[VariableTracker]:
        return chain(super().children(), *filter(None, self.entries.values()))

    def reconstruct(self, codegen: Codegen) -> Expression:
        owner = self.owner and self.owner()
        if owner is not None and owner.namespace is self:
            codegen.reference(owner)
        return super().reconstruct(codegen)

    def fill(self, codegen: Codegen) -> None:
        self.fill_entries(codegen)
        super().fill(codegen)

    def fill_entries(self, codegen: Codegen) -> None:
        pairs = [tuple(map(codegen.reference, entry)) for entry in self.entries.values() if entry]
        real = codegen.reference(self)
        if self.base is not dict:
            for pair in pairs:
                codegen.add(Effect(Call.of(self.base.__setitem__, real, *pair)))
        elif pairs:
            codegen.add(Effect(Call.of(dict.update, real, Display(dict, tuple(chain(*pairs))))))


class SetVariable(ObjectVariable):
    """A set or frozenset. `keys` goes through the same operations as the real one, so it has the same order."""

    loaded = True
    """False until the members are guarded. `keys` then holds only what was added."""
    ordered = True
    """False if the order depends on how a set from outside was built."""

    def __init__(self, cls: ClassVariable | None = None) -> None:
        super().__init__(cls or fixed_class(set))
        self.keys: set[Key] = set()
        self.members: dict[Key, VariableTracker] = {}
        """The variable of each key. It may still hold keys that have been removed."""
        self.recipe = [set_recipes.NEW]
        """The operations that have made `keys`, for a set that isn't from outside."""

    def _present(self) -> list[VariableTracker]:
        return [member for key, member in self.members.items() if key in self.keys]

    def children(self) -> Iterator[VariableTracker]:
        return chain(super().children(), self._present())

    def _follows_recipe(self) -> bool:
        """Whether the recipe can be followed, and may give another order than adding the members one by one."""
        return (
            self.cls.value is set
            and any(name not in (set_recipes.PUSH, "add") for name, _ in self.recipe[1:])
            and all(set_recipes.is_simple(value) for name, value in self.recipe if name == set_recipes.PUSH)
            and all(map(_is_own_key, self._present()))
        )

    def reconstruct(self, codegen: Codegen) -> Expression:
        if issubclass(self.cls.value, frozenset):
            is_in_order = list(frozenset(key for key in self.members if key in self.keys)) == list(self.keys)
            members = self._present() if is_in_order else [self.members[key] for key in self.keys]
            return codegen.call(frozenset.__new__, self.cls, TupleVariable(members))
        if self._follows_recipe():
            return Call.of(set_recipes.made_by, Constant(tuple(self.recipe)))
        return codegen.call(set.__new__, self.cls)

    def fill(self, codegen: Codegen) -> None:
        if self.keys and issubclass(self.cls.value, set) and not self._follows_recipe():
            members = codegen.display(list, self._present())
            codegen.add(Effect(Call.of(set.update, codegen.reference(self), members)))
        super().fill(codegen)


def _is_own_key(member: VariableTracker) -> bool:
    """Whether the member is of its key's very class, unlike a named tuple or an `IntEnum`."""
    if type(member) is LazyVariable:
        return member.resolved is not None and _is_own_key(member.resolved)
    if isinstance(member, TupleVariable):
        return member.cls.value is tuple and all(map(_is_own_key, member.items))
    return member.cls.value in set_recipes.SIMPLE


class SliceVariable(ObjectVariable):
    """A slice, whose parts may be symbolic."""

    constructor_fields = ("start", "stop", "step")

    @classmethod
    def of(cls, start: VariableTracker, stop: VariableTracker, step: VariableTracker) -> SliceVariable:
        return cls(fixed_class(slice), start=start, stop=stop, step=step)

    def reconstruct(self, codegen: Codegen) -> Expression:
        return codegen.call(slice, *self.constructor_arguments())
