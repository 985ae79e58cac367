"""Python's rules for iteration, and the iterators of builtin containers."""

from __future__ import annotations

import operator
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

from tracer import reasons
from tracer.cpython import intrinsics
from tracer.cpython.instructions import Marker
from tracer.cpython.iterators import RANGE_ITERATOR, SEQUENCE_ITERATORS, container_of, peek
from tracer.ir.guards.predicates import Length
from tracer.ir.guards.render import spell
from tracer.ir.guards.sources import Computed, Element, Literal
from tracer.reasons import GraphBreak
from tracer.recording.guard_log import source_of
from tracer.semantics.per_trace import once_per_trace
from tracer.semantics.protocol import long_loops, mappings, polyfills
from tracer.semantics.protocol.classes import is_error, lookup
from tracer.semantics.protocol.descriptors import call_special, chain
from tracer.semantics.protocol.frames import inline
from tracer.semantics.protocol.keys import members_in_order
from tracer.semantics.protocol.operators import length, missing_method_error
from tracer.semantics.protocol.scalars import constant_of
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.registry import Realised, models, models_each
from tracer.semantics.space import (
    CallSpace,
    NotModelled,
    ObjectSpace,
    Outcome,
    Raised,
    ReadSpace,
    WriteSpace,
)
from tracer.support.objects import keys_of, values_of
from tracer.variables import (
    EXHAUSTED,
    NONE,
    ConstantVariable,
    DictIterator,
    DictVariable,
    Frame,
    GeneratorVariable,
    LazyVariable,
    ListVariable,
    ObjectVariable,
    RealIterator,
    SequenceIterator,
    SequenceVariable,
    SetVariable,
    TupleVariable,
    VariableTracker,
    fixed_class,
)

Stepper = Callable[[ObjectSpace, Any], Outcome]
STEPPERS: dict[type, Stepper] = {}
"""The model of `__next__` for each builtin iterator class. At the end it gives EXHAUSTED or raises StopIteration."""


def steps(*classes: type) -> Callable[[Stepper], Stepper]:
    """Registers the model of `__next__` for builtin iterator classes, and an `__iter__` that gives the iterator."""

    def register(stepper: Stepper) -> Stepper:
        for cls in classes:
            STEPPERS[cls] = stepper
            models(cls.__iter__)(_itself)  # type: ignore[attr-defined]
            models(cls.__next__)(_next_of_builtin)  # type: ignore[attr-defined]
        return stepper

    return register


def _itself(space: ReadSpace, iterator: VariableTracker) -> VariableTracker:
    return iterator


def _next_of_builtin(space: ObjectSpace, iterator: Realised) -> Outcome:
    if iterator.cls.value not in STEPPERS:
        raise NotModelled
    outcome = STEPPERS[iterator.cls.value](space, iterator)
    if outcome is EXHAUSTED:
        raise space.error(StopIteration)
    return outcome


@models(iter)
def iterator_of(space: ObjectSpace, iterable: Realised, sentinel: VariableTracker | None = None) -> Outcome:
    if sentinel is not None:
        return space.tail_call(polyfills.until_sentinel, iterable, sentinel)
    method = lookup(space, iterable.cls, "__iter__")
    if method is not None and method is not NONE:
        outcome = call_special(space, method, iterable)
        if type(method) is ConstantVariable or type(outcome) is GeneratorVariable:
            return outcome
        if type(outcome) is Frame:
            return chain(space, outcome, polyfills.then, space.literal(intrinsics.check_iterator))
        return space.tail_call(intrinsics.check_iterator, outcome)  # type: ignore[arg-type]
    if method is None and lookup(space, iterable.cls, "__getitem__") is not None:
        return space.tail_call(polyfills.by_index, iterable)
    raise missing_method_error(space, iter, iterable)


@models(reversed)
def reverse_iterator_of(space: ObjectSpace, sequence: Realised) -> Outcome:
    if (method := lookup(space, sequence.cls, "__reversed__")) is not None:
        return call_special(space, method, sequence)
    if lookup(space, sequence.cls, "__getitem__") is None:
        raise missing_method_error(space, reversed, sequence)
    return space.tail_call(polyfills.backwards_by_index, sequence, length(space, sequence))


@models(next)
def next_item(space: ObjectSpace, iterator: Realised, default: VariableTracker | None = None) -> Outcome:
    stepper = STEPPERS.get(iterator.cls.value)
    try:
        if stepper is not None:
            outcome = stepper(space, iterator)
        elif (method := lookup(space, iterator.cls, "__next__")) is not None:
            outcome = call_special(space, method, iterator)
        else:
            raise missing_method_error(space, next, iterator)
    except Raised as raised:
        if default is None or not is_error(space, raised, StopIteration):
            raise
        return default
    if default is None:
        if outcome is EXHAUSTED:
            raise space.error(StopIteration)
        return outcome
    if type(outcome) is Frame:
        return chain(space, outcome, polyfills.or_if_raises, fixed_class(StopIteration), default)
    return default if outcome is EXHAUSTED else outcome


@models(intrinsics.advance)
def advance(space: ObjectSpace, iterator: Realised) -> Outcome:
    return next_item(space, iterator, EXHAUSTED)


def take(space: ObjectSpace, iterator: VariableTracker) -> VariableTracker | None:
    """Runs the iterator on the spot for its next item. Gives None at the end."""
    item = space.run_to_end(advance(space, space.realise(iterator)))
    return None if item is EXHAUSTED else item


def plain_items(space: ObjectSpace, iterable: VariableTracker) -> list[VariableTracker] | None:
    """All items of a builtin container. Gives None for any other iterable, which may run the program's code."""
    method = lookup(space, iterable.cls, "__iter__")
    if type(method) is not ConstantVariable or method.value not in CONTAINER_ITERATORS:
        return None
    if isinstance(iterable, SequenceVariable):
        return list(items_of(space, iterable))
    if iterable.cls.value in _ITEM_VIEWS and (items := _items_under_changing_keys(space, iterable)):
        return items
    iterator = space.call(method, iterable)
    return list(iter(lambda: take(space, iterator), None))


_ITEM_VIEWS: tuple[type, ...] = (type({}.items()), type(OrderedDict().items()))


def _items_under_changing_keys(space: ReadSpace, view: Any) -> list[VariableTracker]:
    """The items of a dict from outside whose integer keys change between calls. Gives [] for any other dict.

    The keys stay unguarded, so that layers share a segment whatever the ids of their hooks.
    """
    mapping = view.fields.get("mapping")
    if not isinstance(mapping, DictVariable) or mapping.source is None or mapping.loaded or mapping.changed:
        return []
    keys, values = keys_of(mapping.value), values_of(mapping.value)
    if {*map(type, keys)} != {int}:
        return []
    # Hooks are numbered across the process, so no two modules have the same keys.
    if not spell(mapping.source).endswith("_hooks") and not space.profile.changes(mapping.source, "keys", keys):
        return []
    space.guards.add(Length(mapping.source, len(keys)))
    all_keys, all_values = Computed(keys_of, (mapping.source,)), Computed(values_of, (mapping.source,))
    return [
        TupleVariable(
            [
                LazyVariable(Element(all_keys, Literal(index)), keys[index], volatile=True),
                LazyVariable(Element(all_values, Literal(index)), values[index]),
            ]
        )
        for index in range(len(keys))
    ]


def all_items(space: ObjectSpace, iterable: VariableTracker) -> list[VariableTracker]:
    """All items of any iterable. The iteration runs on the spot, so a break in it takes back the model's call."""
    iterable = space.realise(iterable)
    items = plain_items(space, iterable)
    if items is None:
        items = items_of(space, space.apply(list, iterable))  # type: ignore[arg-type]
    return items


def drain_then(
    space: CallSpace,
    function: Any,
    before: tuple[VariableTracker, ...],
    iterable: VariableTracker,
    *after: VariableTracker,
) -> Outcome:
    """Lists the iterable's items in a polyfill, and then calls `function(*before, items, *after)`.

    A model falls back on this where `plain_items` gives None.
    """
    return space.tail_call(polyfills.drained, space.literal(function), TupleVariable(before), iterable, *after)


CONTAINER_ITERATORS: set[Any] = set()
"""The `__iter__` methods that run none of the program's code."""
_EMPTY_SEQUENCES: tuple[Any, ...] = ([], (), deque(), b"", "", range(0))
_SEQUENCE_STARTS: dict[Any, type] = {
    start: type(start(sequence))
    for sequence in _EMPTY_SEQUENCES
    for start in map(vars(type(sequence)).get, ("__iter__", "__reversed__"))
    if start is not None and start is not range.__reversed__
}
_SET_ITERATOR: type = type(iter(set()))
CONTAINER_ITERATORS |= {*_SEQUENCE_STARTS, set.__iter__, frozenset.__iter__, dict.__iter__, OrderedDict.__iter__}


@models_each(*_SEQUENCE_STARTS)
def _start_on_sequence(space: ReadSpace, start: Any, sequence: Realised) -> VariableTracker:
    if not isinstance(sequence, SequenceVariable):
        if sequence.cls.value is range and type(sequence) is not ConstantVariable:
            raise GraphBreak(reasons.LONG_LOOP, cause="its number of turns changes")
        sequence = ConstantVariable(constant_of(space, sequence))
    first = len(items_of(space, sequence)) - 1 if start.__name__ == "__reversed__" else 0  # type: ignore[arg-type]
    iterator = SequenceIterator(fixed_class(_SEQUENCE_STARTS[start]), sequence, start, first)
    if start.__objclass__ is deque and isinstance(sequence, ListVariable):
        items_of(space, sequence)
        iterator.watched_container = sequence, sequence.moves
    return iterator


@models(range.__reversed__)
def _start_on_range_backwards(space: ReadSpace, numbers: ConstantVariable) -> VariableTracker:
    return _start_on_sequence(space, range.__iter__, ConstantVariable(numbers.value[::-1]))


@models(set.__iter__, frozenset.__iter__)
def _start_on_set(space: ReadSpace, members: SetVariable) -> VariableTracker:
    iterator = SequenceIterator(
        fixed_class(_SET_ITERATOR), TupleVariable(members_in_order(space, members)), tuple.__iter__, 0
    )
    iterator.watched_container = members, len(members.keys)
    return iterator


def start_on_dict(space: ReadSpace, mapping: DictVariable, view: str, backwards: bool = False) -> VariableTracker:
    mappings.entries_of(space, mapping)
    kind = type((reversed if backwards else iter)(getattr(mapping.base(), view)()))
    return DictIterator(fixed_class(kind), mapping, view, backwards)


_DICT_ITERATORS = {
    type(start(view))
    for mapping in ({}, OrderedDict())  # type: ignore[var-annotated]
    for view in (mapping.keys(), mapping.values(), mapping.items())
    for start in (iter, reversed)
}


@steps(*{*_SEQUENCE_STARTS.values(), _SET_ITERATOR, *_DICT_ITERATORS, *SEQUENCE_ITERATORS})
def _step(space: WriteSpace, iterator: Any) -> VariableTracker:
    if type(iterator) is SequenceIterator:
        item = _step_in_sequence(space, iterator)
    elif type(iterator) is DictIterator:
        item = _step_in_dict(space, iterator)
    elif type(iterator) is RealIterator:
        item = _step_from_outside(space, iterator)
    else:
        raise NotModelled
    if space.side_effects.is_materialised(iterator):
        _log_step(space, iterator)
    return item


def _log_step(space: WriteSpace, iterator: ObjectVariable) -> None:
    space.guards.note_change(iterator)
    space.side_effects.effect(next, iterator, NONE)


def _step_in_sequence(space: WriteSpace, iterator: SequenceIterator) -> VariableTracker:
    sequence, index = iterator.sequence, iterator.index
    if sequence is None:
        return EXHAUSTED
    if iterator.error_message is not None:
        raise space.error(RuntimeError, iterator.error_message)
    items = items_of(space, sequence) if isinstance(sequence, SequenceVariable) else sequence.value
    if not 0 <= index < len(items):
        space.undo.assign(iterator, "sequence", None)
        return EXHAUSTED
    long_loops.before_step(space, iterator, len(items) - index if iterator.step > 0 else index + 1)
    space.undo.assign(iterator, "index", index + iterator.step)
    return items[index] if isinstance(sequence, SequenceVariable) else ConstantVariable(items[index])


@models(vars(_SET_ITERATOR)["__length_hint__"])
def _members_left(space: ReadSpace, iterator: SequenceIterator) -> VariableTracker:
    """This can't be left to a break, at which the iterator becomes one over a tuple."""
    members: Any = iterator.sequence
    is_over = members is None or iterator.error_message is not None
    return ConstantVariable(0 if is_over else len(members.items) - iterator.index)


def _step_in_dict(space: WriteSpace, iterator: DictIterator) -> VariableTracker:
    entries, index = iterator.mapping.entries, iterator.index
    if index > len(iterator.keys):
        return EXHAUSTED
    iterator.require_same_keys()
    if iterator.error_message is not None:
        raise space.error(RuntimeError, iterator.error_message)
    long_loops.before_step(space, iterator, len(iterator.keys) - index)
    space.undo.assign(iterator, "index", index + 1)
    if index == len(iterator.keys):
        return EXHAUSTED
    entry = entries.get(iterator.keys[index])
    if entry is None:
        raise space.error(RuntimeError, "dictionary keys changed during iteration")
    return TupleVariable(entry) if iterator.view == "items" else entry[iterator.view == "values"]


@once_per_trace
def _container_behind(space: ReadSpace, iterator: RealIterator) -> Any:
    """The variable of the container that the iterator walks, or None if the iterator is exhausted."""
    container, at = container_of(iterator.value), Computed(container_of, (source_of(iterator),))
    return None if space.guards.identity(at, container, None) else space.variable_builder.build(at, container)


def _step_from_outside(space: WriteSpace, iterator: RealIterator) -> VariableTracker:
    """Steps an iterator from outside. Guards peek at its next item, so one segment serves every round of a loop."""
    source: Any = iterator.source
    long_loops.before_step_from_outside(space, iterator)
    walked = _container_behind(space, iterator)
    if walked is not None and walked.changed:
        raise NotModelled
    try:
        value = peek(iterator.value, iterator.taken)
    except RuntimeError:
        raise NotModelled from None
    if value is Marker.EXHAUSTED:
        space.before_specialising("the length of {}", source, iterator.taken)
    if space.profile.unstable_sites and space.may_break and space.user_site() in space.profile.unstable_sites:
        raise GraphBreak(reasons.CHANGING_VALUE, value="the length of this loop")
    long_loops.before_step(space, iterator, operator.length_hint(iterator.value) - iterator.taken)
    item = Computed(peek, (source, Literal(iterator.taken)))
    if space.guards.identity(item, value, Marker.EXHAUSTED):
        return EXHAUSTED
    space.undo.assign(iterator, "taken", iterator.taken + 1)
    return LazyVariable(item, value, volatile=iterator.cls.value is RANGE_ITERATOR)


@models(intrinsics.unpack)
def unpack(space: ObjectSpace, iterable: Realised, count: int) -> Outcome:
    items = plain_items(space, iterable)
    if items is not None and len(items) == count:
        return TupleVariable(items)
    return inline(space, space.literal(intrinsics.unpack), (iterable, ConstantVariable(count)), {})  # type: ignore[arg-type]
