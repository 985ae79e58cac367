"""Decides which key of a dict or set an object is."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import torch

from tracer.guards.predicates import Equal
from tracer.guards.sources import Computed, Element, Literal
from tracer.recording.lifting import VALUES
from tracer.recording.readers import members_of
from tracer.semantics import tables
from tracer.semantics.classes import inherits, lookup, name_of
from tracer.semantics.scalars import SCALAR_VARIABLES, constant_of
from tracer.semantics.sequences import items_of
from tracer.semantics.space import Mismatch, Space
from tracer.variables import (
    NONE,
    TRUE,
    BoxedVariable,
    ConstantVariable,
    DictVariable,
    LazyVariable,
    SetVariable,
    TupleVariable,
    VariableTracker,
)
from tracer.variables.containers import Key

_IDENTITY_TESTS = (object.__eq__, torch._C.TensorBase.__eq__)


def key_of(space: Space, variable: VariableTracker) -> Key:
    variable = space.look(variable)
    if isinstance(variable, SCALAR_VARIABLES):
        return constant_of(space, variable)
    cls = variable.cls
    if lookup(space, cls, "__hash__") is NONE:
        raise space.error(TypeError, f"unhashable type: {name_of(space, cls)!r}")
    if isinstance(variable, BoxedVariable) and inherits(space, cls, "__eq__", type(variable.content).__eq__):
        return variable.content
    if isinstance(variable, TupleVariable) and inherits(space, cls, "__eq__", tuple.__eq__):
        parts = items_of(space, variable)
        if any(has_own_equality(space, space.look(part)) for part in parts):
            raise Mismatch
        return tuple(key_of(space, part) for part in parts)
    if isinstance(variable, SetVariable) and inherits(space, cls, "__eq__", frozenset.__eq__):
        return frozenset(keys_of_set(space, variable))
    space.guards.tell_apart(variable)
    return variable


def has_own_equality(space: Space, variable: VariableTracker) -> bool:
    """Whether it may equal another object, by a rule that only its `__eq__` knows."""
    if isinstance(variable, SCALAR_VARIABLES):
        return False
    test = lookup(space, variable.cls, "__eq__")
    if type(test) is not ConstantVariable:
        return True
    return test.value not in _IDENTITY_TESTS and not isinstance(variable, (BoxedVariable, TupleVariable, SetVariable))


def key_in(space: Space, container: DictVariable | SetVariable, variable: VariableTracker) -> Key:
    """The key under which the container has this object, or would put it."""
    if type(variable) is ConstantVariable:
        return variable.value
    key = key_of(space, variable)
    if isinstance(key, VariableTracker) and has_own_equality(space, key):
        present: Iterable[tuple[Key, VariableTracker]]
        if isinstance(container, DictVariable):
            present = [(other, entry[0]) for other, entry in tables.entries_of(space, container).items()]
        else:
            present = [(other, container.members[other]) for other in keys_of_set(space, container)]
        for other, other_variable in present:
            if other is key or space.apply(operator.truth, space.apply(operator.eq, other_variable, key)) is TRUE:
                return other
    return key


def keys_of_set(space: Space, members: SetVariable) -> set[Key]:
    """The variable's own set of keys, which guards the members of a set from outside."""
    if not members.loaded:
        members.loaded, members.ordered = True, False
        base = frozenset if issubclass(members.cls.value, frozenset) else set
        values = members_of(members.value, base)
        source: Any = members.source
        listed = Computed(members_of, (source, Literal(base)))
        variables: list[VariableTracker]
        if all(type(value) in VALUES for value in values):
            space.guards.add(Equal(listed, values))
            variables = list(map(ConstantVariable, values))
        else:
            space.guards.add(Equal(Computed(base.__len__, (source,)), len(values)))
            variables = [LazyVariable(Element(listed, Literal(index)), value) for index, value in enumerate(values)]
        added = members.members
        members.members = {key_of(space, variable): variable for variable in variables}
        members.members |= {key: variable for key, variable in added.items() if key not in members.members}
        members.keys.update(members.members)
    return members.keys


def members_in_order(space: Space, members: SetVariable) -> list[VariableTracker]:
    keys = keys_of_set(space, members)
    if members.ordered:
        return [members.members[key] for key in keys]
    if members.source is None or members.changed:
        # Objects and strings come in an order that no program can rely on. Numbers don't.
        if len(keys) > 1 and not all(isinstance(key, (str, VariableTracker)) for key in keys):
            raise Mismatch
    return [member for key, member in members.members.items() if key in keys]
