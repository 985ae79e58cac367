"""Collects a segment's guards, each with the place that made it matter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracer.ir.guards.predicates import Different, Distinct, Equal, Guard, Same
from tracer.ir.guards.sources import MISSING, Computed, Literal, Source
from tracer.support.objects import pack
from tracer.variables import Site, VariableTracker

_MISSING = Literal(MISSING)


class GuardLog:
    def __init__(self, site: Callable[[], Site | None]) -> None:
        self.guards: list[Guard] = []
        self.sites: list[Site | None] = []
        self._site = site
        self._told_apart: dict[VariableTracker, None] = {}
        self._changed_kinds: set[type] = set()

    def add(self, guard: Guard) -> None:
        self.guards.append(guard)
        self.sites.append(self._site())

    def identity(self, source: Source, value: object, other: object) -> bool:
        """Whether `value`, which `source` gave, is the lasting object `other`."""
        if type(source) is not Literal:
            self.add((Same if value is other else Different)(source, Literal(other)))
        return value is other

    def presence(self, source: Source, value: object) -> bool:
        self.add((Same if value is MISSING else Different)(source, _MISSING))
        return value is not MISSING

    def guarded_call(self, function: Callable[..., Any], *variables: VariableTracker) -> Any:
        """The immutable result of a function without effects, on constants and on objects from outside."""
        result = function(*(variable.value for variable in variables))
        self.add(Equal(Computed(function, tuple(map(source_of, variables))), result))
        return result

    def tell_apart(self, variable: VariableTracker) -> None:
        """The code relies on this object being none of the others that it uses as keys."""
        if variable.source is not None:
            self._told_apart[variable] = None

    def note_change(self, variable: VariableTracker) -> None:
        """The code changes this object, which must therefore be none of the others of its kind that it reads."""
        if variable.source is not None:
            self._changed_kinds.add(type(variable))

    def add_distinctness(self, seen: list[VariableTracker]) -> None:
        group = self._told_apart | {variable: None for variable in seen if type(variable) in self._changed_kinds}
        if len(group) > 1:
            self.add(Distinct(tuple(map(source_of, group))))


def packed(kind: type, parts: Sequence[tuple[Source, Any]]) -> tuple[Source, Any]:
    """The source and the value of a new container, from those of its items."""
    return Computed(pack, (Literal(kind), *(source for source, _ in parts))), pack(kind, *(value for _, value in parts))


def source_of(variable: VariableTracker) -> Source:
    """The source of a variable that is either from outside or a constant."""
    return variable.source or Literal(variable.value)
