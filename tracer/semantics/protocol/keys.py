"""Maps objects to the `Key`s that stand for them in dicts and sets, and guards the members and order of sets.

A constant's key is its value, a tuple's is the tuple of its items' keys, and most other objects' is their variable.
"""

from __future__ import annotations

import operator
from typing import Any

import torch

from tracer.cpython.versions import HASH_ERROR_NAMES_USE
from tracer.ir.guards.predicates import Equal, Guard
from tracer.ir.guards.sources import Computed, Element, Literal
from tracer.recording.guard_log import source_of
from tracer.recording.variable_builder import VALUES
from tracer.semantics.per_trace import PerTrace
from tracer.semantics.protocol import mappings
from tracer.semantics.protocol.addresses import Address, address_key, may_be_address
from tracer.semantics.protocol.changing_keys import can_stay_symbolic, equal_key, has_changing_keys
from tracer.semantics.protocol.classes import inherits, lookup, name_of
from tracer.semantics.protocol.scalars import SCALAR_VARIABLES, compute, constant_of, decide
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.space import NotModelled, ObjectSpace, ReadSpace
from tracer.support.builtin_types import holds_just, table_size
from tracer.support.objects import members_of
from tracer.variables import (
    NONE,
    TRUE,
    BoxedVariable,
    ConstantVariable,
    DeferredVariable,
    DictVariable,
    LazyVariable,
    SetVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
)
from tracer.variables.containers import Key

_IDENTITY_TESTS = (object.__eq__, torch._C.TensorBase.__eq__)
_ORDER_GUARDS = PerTrace[list[Guard]](list)
"""Pending guards on the order of sets from outside. They are added only once the program can see an order."""
_WITH_OWN_EQUALITY = PerTrace[set[Key]](set)
"""The keys so far that may equal a plain one, such as a string."""
_HASHES = PerTrace[dict[VariableTracker, VariableTracker | None]](dict)
"""The hash that each object had when it was last looked up or stored."""


def key_of(space: ReadSpace, variable: VariableTracker) -> Key:
    """The key for an object, whatever the container. A changing number is specialised."""
    variable = space.realise(variable)
    if isinstance(variable, SCALAR_VARIABLES):
        return constant_of(space, variable)
    cls = variable.cls
    if lookup(space, cls, "__hash__") is NONE:
        if HASH_ERROR_NAMES_USE:
            raise NotModelled
        raise space.error(TypeError, f"unhashable type: {name_of(space, cls)!r}")
    if isinstance(variable, BoxedVariable) and inherits(space, cls, "__eq__", type(variable.content).__eq__):
        return variable.content
    if isinstance(variable, TupleVariable) and inherits(space, cls, "__eq__", tuple.__eq__):
        if not has_own_equality(space, variable):
            return tuple(key_of(space, part) for part in items_of(space, variable))
    if isinstance(variable, SetVariable) and inherits(space, cls, "__eq__", frozenset.__eq__):
        return frozenset(keys_of_set(space, variable))
    space.guards.require_distinct(variable)
    return variable


def has_own_equality(space: ReadSpace, variable: VariableTracker) -> bool:
    """Whether the object may equal another one, by a rule that only its `__eq__` knows."""
    if isinstance(variable, SCALAR_VARIABLES):
        return False
    test = lookup(space, variable.cls, "__eq__")
    if type(test) is not ConstantVariable:
        return True
    if isinstance(variable, TupleVariable):
        return any(has_own_equality(space, space.realise(part)) for part in items_of(space, variable))
    return test.value not in _IDENTITY_TESTS and not isinstance(variable, (BoxedVariable, SetVariable))


def key_in(space: ObjectSpace, container: DictVariable | SetVariable, variable: VariableTracker) -> Key:
    """The key under which the container has this object, or would put it."""
    has_odd_keys = container.loaded and bool(_WITH_OWN_EQUALITY.of(space))
    if type(variable) is ConstantVariable and not may_be_address(variable.value) and not has_odd_keys:
        if not has_changing_keys(space, container):
            return variable.value
    keys = container.entries if isinstance(container, DictVariable) else container.keys
    if container.source is None and (address := address_key(space, keys, variable)) is not None:
        return address
    key = (
        _symbolic_key_of(space, container, variable) if isinstance(container, DictVariable) else key_of(space, variable)
    )
    if may_be_address(key) and Address in map(type, keys):
        raise NotModelled
    if isinstance(container, DictVariable):
        key = equal_key(space, container, key)
    if isinstance(key, VariableTracker) and has_own_equality(space, key):
        _WITH_OWN_EQUALITY.of(space).add(key)
        current_hash(space, key)
        for other, other_variable in _keys_and_variables(space, container):
            if other is key or _is_equal_key(space, space.realise(other_variable), key):
                return other
    elif has_odd_keys and key not in keys:
        for other in [each for each in keys if each in _WITH_OWN_EQUALITY.of(space)]:
            if _is_equal_key(space, other, space.realise(variable)):  # type: ignore[arg-type]
                return other
    return key


def _symbolic_key_of(space: ReadSpace, mapping: DictVariable, variable: VariableTracker) -> Key:
    variable = space.realise(variable)
    if can_stay_symbolic(mapping, variable):
        return variable
    if variable.cls.value in (tuple, torch.Size) and not has_own_equality(space, variable):
        return tuple(_symbolic_key_of(space, mapping, part) for part in items_of(space, variable))  # type: ignore[arg-type]
    return key_of(space, variable)


def _keys_and_variables(space: ReadSpace, container: DictVariable | SetVariable) -> list[tuple[Key, VariableTracker]]:
    if isinstance(container, DictVariable):
        return [(key, entry[0]) for key, entry in mappings.entries_of(space, container).items()]
    return [(key, container.members[key]) for key in keys_of_set(space, container)]


def is_same_key(space: ObjectSpace, one: VariableTracker, other: VariableTracker) -> bool:
    """Whether a dict would take two realised objects for the same key. Changing numbers aren't specialised."""
    if one is other:
        return True
    if isinstance(one, SCALAR_VARIABLES) and isinstance(other, SCALAR_VARIABLES):
        return decide(space, compute(space, operator.eq, one, other))
    if one.cls is other.cls and one.cls.value in (tuple, torch.Size):
        parts = [[space.realise(part) for part in items_of(space, each)] for each in (one, other)]  # type: ignore[arg-type]
        return len(parts[0]) == len(parts[1]) and all(is_same_key(space, *pair) for pair in zip(*parts, strict=True))
    if has_own_equality(space, one) or has_own_equality(space, other):
        return _is_equal_key(space, one, other)
    return key_of(space, one) == key_of(space, other)


def _is_equal_key(space: ObjectSpace, one: VariableTracker, other: VariableTracker) -> bool:
    """Compares hashes first, as a dict does: an `__eq__` often can't cope with an object that has another hash."""
    hashes = [_known_hash(space, each) for each in (one, other)]
    if None not in hashes and not decide(space, compute(space, operator.eq, *hashes)):  # type: ignore[arg-type]
        return False
    return space.apply(operator.truth, space.apply(operator.eq, one, other)) is TRUE


def _known_hash(space: ObjectSpace, variable: VariableTracker) -> VariableTracker | None:
    hashes = _HASHES.of(space)
    return hashes[variable] if variable in hashes else current_hash(space, variable)


def current_hash(space: ObjectSpace, variable: VariableTracker) -> VariableTracker | None:
    """Hashes the object anew, as each lookup does. None if that takes the address of one that doesn't exist yet."""
    mark = len(space.undo.steps)
    result: VariableTracker | None = space.realise(space.apply(hash, variable))
    if isinstance(result, DeferredVariable):
        space.undo.undo_to(mark)
        result = None
    _HASHES.of(space)[variable] = result
    return result


def keys_of_set(space: ReadSpace, members: SetVariable) -> set[Key]:
    """The variable's own set of keys, not a copy. A set from outside is loaded first, which guards its members."""
    if not members.loaded:
        members.loaded, members.ordered = True, False
        base = frozenset if issubclass(members.cls.value, frozenset) else set
        values = members_of(members.value, base)
        source: Any = members.source
        listed = Computed(members_of, (source, Literal(base)))
        variables: list[VariableTracker]
        if all(type(value) is str for value in values):
            # Their order differs from process to process, and is guarded only once something sees an order.
            space.guards.add(Equal(Computed(holds_just, (source, Literal(base), Literal(frozenset(values)))), True))
            _ORDER_GUARDS.of(space).append(Equal(listed, values))
            variables = list(map(ConstantVariable, values))
        elif all(type(value) in VALUES for value in values):
            space.guards.add(Equal(listed, values))
            variables = list(map(ConstantVariable, values))
        else:
            space.guards.add(Equal(Computed(base.__len__, (source,)), len(values)))
            variables = [LazyVariable(Element(listed, Literal(index)), value) for index, value in enumerate(values)]
        added = members.members
        members.members = {key_of(space, variable): variable for variable in variables}
        if not added and all(type(variable) is ConstantVariable for variable in variables):
            members.ordered = _copy_layout(space, members, base)
        members.members |= {key: variable for key, variable in added.items() if key not in members.members}
        members.keys.update(key for key in members.members if key not in members.keys)
    return members.keys


def _copy_layout(space: ReadSpace, members: SetVariable, base: Any) -> bool:
    """Tries to give the keys the real set's order and table size, which decide the order of every later result."""
    layout = table_size(members.value, base), members_of(members.value, base)
    for replica in (set(layout[1]), set(base.copy(members.value))):
        if (table_size(replica, set), tuple(replica)) == layout:
            size = Computed(table_size, (source_of(members), Literal(base)))
            _ORDER_GUARDS.of(space).append(Equal(size, layout[0]))
            members.keys = replica
            return True
    return False


def guard_order(space: ReadSpace, keys: set[Key]) -> None:
    """Guards what decides a set's order: the order of the sets that it was made from, and the hash seed of strings."""
    if len(keys) > 1:
        pending = _ORDER_GUARDS.of(space)
        for guard in pending:
            space.guards.add(guard)
        pending.clear()
        if not all(type(key) in (int, bool, float) for key in keys):
            space.guards.guarded_call(hash, ConstantVariable("the seed of str's hash"))


def members_in_order(space: ReadSpace, members: SetVariable) -> list[VariableTracker]:
    """The members in the order of iteration, which is guarded. Raises NotModelled if that order can't be known."""
    keys = keys_of_set(space, members)
    is_as_listed = members.source is not None and not members.changed
    if len(keys) > 1 and not is_as_listed:
        if all(_is_hashed_by_address(space, key) for key in keys):  # No program can rely on their order.
            return [member for key, member in members.members.items() if key in keys]
        if not members.ordered or not all(mappings.is_plain(key) and type(key) is not Address for key in keys):
            raise NotModelled
    guard_order(space, keys)
    return [members.members[key] for key in (members.members if is_as_listed else keys)]


def _is_hashed_by_address(space: ReadSpace, key: Key) -> bool:
    if type(key) in (tuple, frozenset):
        return any(_is_hashed_by_address(space, part) for part in key)  # type: ignore[attr-defined]
    if isinstance(key, VariableTracker):
        return isinstance(key, TensorVariable) or inherits(space, key.cls, "__hash__", object.__hash__)
    return type(key) is Address
