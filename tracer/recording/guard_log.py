"""Collects a segment's guards, each with the place in the code that added it."""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType
from typing import Any

from tracer.ir.guards.predicates import Different, Distinct, Equal, Guard, Same
from tracer.ir.guards.sources import MISSING, Computed, Literal, Source
from tracer.ir.trace import RecordedGuards
from tracer.recording.user_stacks import UserStacks
from tracer.support.objects import place_of
from tracer.variables import (
    ObjectVariable,
    OpaqueTensorVariable,
    Site,
    StorageVariable,
    TensorVariable,
    VariableTracker,
)

_MISSING = Literal(MISSING)


class GuardLog:
    """The guards of one trace, in order. Most methods answer a question about a value, and guard the answer."""

    def __init__(self, site: Callable[[], Site | None]) -> None:
        self._guards: list[Guard] = []
        self._sites: list[Site | None] = []
        self._site = site
        self._answers: dict[tuple[Any, ...], Any] = {}
        self._distinct: dict[VariableTracker, None] = {}
        self._changed_kinds: set[type] = set()

    def add(self, guard: Guard) -> None:
        self._guards.append(guard)
        self._sites.append(self._site())

    def recorded(self) -> RecordedGuards:
        """The guards so far. The user's stack for a guard is worked out only on demand."""
        stacks, sites = UserStacks(), tuple(self._sites)
        return RecordedGuards(tuple(self._guards), lambda index: stacks.of(sites[index]).stack)

    def identity(self, source: Source, value: object, other: object) -> bool:
        """Guards and returns whether `value`, which `source` gave, is `other`, an object that outlasts the call."""
        if type(source) is not Literal:
            self.add((Same if value is other else Different)(source, Literal(other)))
        return value is other

    def presence(self, source: Source, value: object) -> bool:
        self.add((Same if value is MISSING else Different)(source, _MISSING))
        return value is not MISSING

    def guarded_call(self, function: Callable[..., Any], *variables: VariableTracker) -> Any:
        """Calls a pure function on constants and objects from outside, and guards its result, which is immutable."""
        result = function(*(variable.value for variable in variables))
        self.add(Equal(Computed(function, tuple(map(source_of, variables))), result))
        return result

    def guarded_call_once(self, function: Callable[..., Any], *variables: VariableTracker) -> Any:
        """As `guarded_call`, for a question that a trace asks again and again."""
        key = function, *variables
        if key not in self._answers:
            self._answers[key] = self.guarded_call(function, *variables)
        return self._answers[key]

    def require_place(self, code: CodeType) -> None:
        """Guards where the code stands. The disk cache would otherwise give this segment to code that has moved."""
        self.add(Equal(Computed(place_of, (Literal(code),)), place_of(code)))

    def require_distinct(self, variable: VariableTracker) -> None:
        """Notes that the code relies on this object being distinct from the others that it uses as keys."""
        if variable.source is not None:
            self._distinct[variable] = None

    def note_change(self, variable: VariableTracker) -> None:
        """Notes that the code changes this object, which must then be distinct from the others of its kind."""
        if variable.source is not None:
            self._changed_kinds.add(_kind_of(variable))

    def add_distinctness(self, seen: list[VariableTracker]) -> None:
        group = self._distinct | {variable: None for variable in seen if _kind_of(variable) in self._changed_kinds}
        if len(group) > 1:
            self.add(Distinct(tuple(map(source_of, group))))


def _kind_of(variable: VariableTracker) -> type:
    """Groups the variables that may be one object on a later call, since classes are guarded by structure only."""
    if isinstance(variable, TensorVariable):
        return TensorVariable
    return ObjectVariable if isinstance(variable, (OpaqueTensorVariable, StorageVariable)) else type(variable)


def source_of(variable: VariableTracker) -> Source:
    """The source of a variable that is either from outside or a constant."""
    return variable.source or Literal(variable.value)
