"""Models of `set` and `frozenset`. Most run the real method on sets of `Key`s."""

from __future__ import annotations

import functools
from typing import Any

from tracer.ir.guards.sources import Computed
from tracer.recording.guard_log import source_of
from tracer.semantics.builtins.instances import allocated
from tracer.semantics.protocol import mappings, polyfills
from tracer.semantics.protocol.addresses import Address, may_be_address
from tracer.semantics.protocol.classes import lookup
from tracer.semantics.protocol.iteration import all_items, plain_items
from tracer.semantics.protocol.keys import guard_order, has_own_equality, key_in, keys_of_set
from tracer.semantics.registry import Realised, methods_of, models, models_each
from tracer.semantics.space import CallSpace, NotModelled, ObjectSpace, Outcome, ReadSpace, WriteSpace
from tracer.support.set_recipes import PUSH, Step, recipe_of_copy
from tracer.variables import (
    NONE,
    NOT_IMPLEMENTED,
    ClassVariable,
    ConstantVariable,
    DictVariable,
    ListVariable,
    SetVariable,
    TupleVariable,
    VariableTracker,
    boolean,
    fixed_class,
)
from tracer.variables.containers import Key

_methods = functools.partial(methods_of, (set, frozenset))
_LONGEST_RECIPE = 10_000
"""An operand with a longer recipe counts as a copy of its keys. Otherwise `s = s | s` would double it at each turn."""


@models(set.__new__)
def _new(
    space: WriteSpace, cls: ClassVariable, /, *args: VariableTracker, **kwargs: VariableTracker
) -> VariableTracker:
    return allocated(space, SetVariable(cls), set.__new__)


@models(frozenset.__new__)
def _new_frozen(space: ObjectSpace, cls: ClassVariable, iterable: Realised | None = None) -> VariableTracker:
    if cls.value is frozenset and iterable is not None and iterable.cls is cls:
        return iterable
    members: Any = allocated(space, SetVariable(cls), frozenset.__new__)
    if iterable is not None:
        space.run_to_end(_update(space, members, iterable))
    return members


@models(polyfills.listed_for_sorting)
def _list_for_sorting(space: CallSpace, iterable: Realised, options: DictVariable) -> Outcome:
    """Lists the items for `sorted`. A set's order needs no guard where no two of its members can tie."""
    if isinstance(iterable, SetVariable) and iterable.cls.fixed and "key" not in options.entries:
        keys = keys_of_set(space, iterable)
        if {*map(type, keys)} in ({str}, {int}):
            return ListVariable([iterable.members[key] for key in sorted(keys)])  # type: ignore[type-var]
    return space.tail_call(list, iterable)


@models(set.__init__)
def _init(space: ObjectSpace, members: SetVariable, *iterables: Realised) -> Outcome:
    if keys_of_set(space, members) or len(iterables) > 1:
        raise NotModelled
    return _update(space, members, *iterables)


@models(set.add)
def add(space: ObjectSpace, members: SetVariable, item: VariableTracker) -> VariableTracker:
    key = key_in(space, members, item)
    if key not in members.keys:
        space.undo.on_undo(members.keys.discard, key)
        members.keys.add(key)
        space.undo.store(members.members, key, item)
        _note(space, members, (PUSH, key), ("add", 1))
        space.record_mutation(members, set.add, item)
    return NONE


def _note(space: WriteSpace, members: SetVariable, *steps: Step) -> None:
    for step in steps:
        space.undo.append(members.recipe, step)


def _recipe(method: Any, variables: tuple[VariableTracker, ...], operands: list[Any]) -> list[Step]:
    """The steps that make the operands as they are now, and then call the method."""
    steps: list[Step] = []
    for variable, keys in zip(variables, operands, strict=True):
        if not isinstance(variable, SetVariable):
            steps.append((PUSH, tuple(keys)))
        elif variable.source is None and len(variable.recipe) <= _LONGEST_RECIPE:
            steps += variable.recipe
        else:
            steps += recipe_of_copy(keys)
    return [*steps, (method.__name__, len(operands) - 1)]


@models(set.update)
def _update(space: ObjectSpace, members: SetVariable, *iterables: Realised) -> Outcome:
    if any(isinstance(iterable, SetVariable) for iterable in iterables):
        return _change(space, set.update, members, *iterables)
    if len(iterables) == 1 and plain_items(space, iterables[0]) is None:
        return space.tail_call(polyfills.extend, space.literal(set.add), members, iterables[0])
    for item in (item for iterable in iterables for item in all_items(space, iterable)):
        add(space, members, item)
    return NONE


def _sought_key(space: ObjectSpace, members: SetVariable, item: VariableTracker) -> Key:
    """The key to search the set for. As in CPython, a `set` is searched for as the equal `frozenset`."""
    is_set = (
        issubclass(space.realise(item).cls.value, set) and lookup(space, space.realise(item).cls, "__hash__") is NONE
    )
    return key_in(space, members, space.apply(frozenset, item) if is_set else item)


@models_each(*_methods("__contains__"))
def _contains(space: ObjectSpace, method: Any, members: SetVariable, item: VariableTracker) -> VariableTracker:
    key = _sought_key(space, members, item)
    if members.loaded or key in members.keys or (outside := mappings.outside_key(key)) is None:
        return boolean(key in members.keys)
    found = method(members.value, outside[1])
    return boolean(space.guards.identity(Computed(method, (source_of(members), outside[0])), found, True))


@models(*_methods("__len__"))
def _length(space: ReadSpace, members: SetVariable) -> VariableTracker:
    return ConstantVariable(len(keys_of_set(space, members)))


@models_each(set.remove, set.discard)
def _remove(space: ObjectSpace, method: Any, members: SetVariable, item: VariableTracker) -> VariableTracker:
    key = _sought_key(space, members, item)
    if key in keys_of_set(space, members):
        space.undo.on_undo(members.keys.add, key)
        members.keys.remove(key)
        _note(space, members, (PUSH, key), ("remove", 1))
        space.record_mutation(members, set.remove, item)
    elif method is set.remove:
        raise space.error(KeyError, item)
    return NONE


@models(set.pop)
def _pop(space: WriteSpace, members: SetVariable) -> VariableTracker:
    if not keys_of_set(space, members):
        raise space.error(KeyError, "pop from an empty set")
    if len(members.keys) > 1 and (space.side_effects.is_materialised(members) or not members.ordered):
        raise NotModelled  # Which member comes next depends on where the last `pop` left off.
    guard_order(space, members.keys)
    space.undo.snapshot(members, "keys")
    item = members.members[key := members.keys.pop()]
    _note(space, members, (PUSH, key), ("remove", 1))
    space.record_mutation(members, set.remove, item)
    return item


def _operands(
    space: ObjectSpace, members: SetVariable, others: tuple[VariableTracker, ...]
) -> tuple[list[Any], SetVariable]:
    """Gives real containers of keys to run a method on, and an empty result that knows the variable of each key."""
    operands: list[Any] = []
    result = SetVariable(fixed_class(frozenset if issubclass(members.cls.value, frozenset) else set))
    for other in (members, *others):
        if isinstance(other, SetVariable):
            operands.append(keys_of_set(space, other))
            found = {key: other.members[key] for key in other.keys}
            result.ordered &= other.ordered
        else:
            found = {key_in(space, members, item): item for item in reversed(all_items(space, other))}
            operands.append(list(reversed(found)))
        result.members = found | result.members
    with_own_equality = [
        key for key in result.members if isinstance(key, VariableTracker) and has_own_equality(space, key)
    ]
    if with_own_equality and sum(map(bool, operands)) > 1:
        raise NotModelled  # Real sets of keys would miss that two of these are equal.
    if any(map(may_be_address, result.members)) and any(type(key) is Address for key in result.members):
        raise NotModelled
    return operands, result


@models_each(
    *_methods(
        "union", "intersection", "difference", "symmetric_difference", "copy", "issubset", "issuperset", "isdisjoint"
    ),
    *_methods("__or__", "__and__", "__sub__", "__xor__", "__ror__", "__rand__", "__rsub__", "__rxor__"),
    *_methods("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"),
)
def _combine(space: ObjectSpace, method: Any, members: SetVariable, *others: Realised) -> VariableTracker:
    if method.__name__.startswith("__") and not all(isinstance(other, SetVariable) for other in others):
        return NOT_IMPLEMENTED
    if method is frozenset.copy and members.cls.value is frozenset:
        return members
    operands, result = _operands(space, members, others)
    keys = _call_real(getattr(set, method.__name__), operands)
    if isinstance(keys, bool):
        return boolean(keys)
    result.keys, result.recipe = keys, _recipe(method, (members, *others), operands)
    return result


def _call_real(method: Any, operands: list[Any]) -> Any:
    try:
        return method(*operands)
    except TypeError:
        raise NotModelled from None


@models_each(
    *_methods("clear", "difference_update", "intersection_update", "symmetric_difference_update"),
    *_methods("__ior__", "__iand__", "__isub__", "__ixor__"),
)
def _change(space: ObjectSpace, method: Any, members: SetVariable, *others: Realised) -> VariableTracker:
    is_operator = method.__name__.startswith("__")
    if is_operator and not all(isinstance(other, SetVariable) for other in others):
        return NOT_IMPLEMENTED
    others = tuple(
        other if isinstance(other, SetVariable) else TupleVariable(all_items(space, other)) for other in others
    )
    operands, merged = _operands(space, members, others)
    space.record_mutation(members, method, *others)
    space.undo.snapshot(members, "keys")
    space.undo.assign(members, "recipe", _recipe(method, (members, *others), operands))
    space.undo.assign(members, "members", merged.members)
    space.undo.assign(members, "ordered", merged.ordered)
    _call_real(method, operands)
    return members if is_operator else NONE
