"""Models of tuples and slices, and of the read-only methods that lists and deques share with tuples."""

from __future__ import annotations

import collections
import functools
import operator
from collections import deque
from typing import Any

import torch

from tracer.ir.guards.sources import Attribute, Computed
from tracer.semantics.builtins.instances import allocated
from tracer.semantics.protocol.classes import lookup
from tracer.semantics.protocol.iteration import all_items, drain_then, plain_items
from tracer.semantics.protocol.operators import COMPARISONS, EMPTINESS, index_of, is_equal
from tracer.semantics.protocol.scalars import (
    SCALAR_VARIABLES,
    as_traced,
    compute,
    constant_of,
    parts_of_slice,
    scalar_source,
)
from tracer.semantics.protocol.sequences import base_of, item_at_an_end, item_from_outside, items_of
from tracer.semantics.registry import Realised, adapt, add_model, methods_of, models, models_each
from tracer.semantics.space import NotModelled, ObjectSpace, Outcome, ReadSpace
from tracer.support.builtin_types import position_of
from tracer.variables import (
    NONE,
    NOT_IMPLEMENTED,
    ClassVariable,
    ConstantVariable,
    InputScalar,
    ListVariable,
    SequenceVariable,
    SliceVariable,
    TupleVariable,
    VariableTracker,
    boolean,
)

_CAN_BE_JOINED = (list, tuple, torch.Size)
_methods = functools.partial(methods_of, (*_CAN_BE_JOINED, deque))


@models(slice)
def new_slice(space: ReadSpace, first: VariableTracker, *rest: VariableTracker) -> VariableTracker:
    if len(rest) > 2:
        raise NotModelled
    start, stop, step = (first, *rest, NONE)[:3] if rest else (NONE, first, NONE)
    return SliceVariable.of(start, stop, step)


def subscript(space: ObjectSpace, key: VariableTracker) -> Any:
    """The real index or slice for a key. Changing numbers are specialised."""
    if key.cls.value is slice:
        return slice(*(None if part is NONE else index_of(space, part) for part in parts_of_slice(space, key)))
    if type(key) is ConstantVariable:
        return int(key.value) if type(key.value) is bool else key.value
    if lookup(space, key.cls, "__index__") is None:
        raise NotModelled
    return index_of(space, key)


def call_real(space: ReadSpace, method: Any, *args: Any) -> Any:
    """Calls the real method, and turns its error into the traced program's."""
    try:
        return method(*args)
    except Exception as error:
        raise as_traced(space, error) from None


def _like(sequence: SequenceVariable, items: Any) -> SequenceVariable:
    """A new sequence with these items, of the builtin that `sequence` derives from. A `torch.Size` stays one."""
    if isinstance(sequence, TupleVariable):
        return TupleVariable(items, sequence.cls if sequence.cls.value is torch.Size else None)
    return ListVariable(items)


# Making


@models(tuple)
def to_tuple(space: ObjectSpace, iterable: Realised | None = None) -> Outcome:
    if iterable is not None and iterable.cls.value is tuple:
        return iterable
    items = [] if iterable is None else plain_items(space, iterable)
    return drain_then(space, tuple, (), iterable) if items is None else TupleVariable(items)  # type: ignore[arg-type]


@models(tuple.__new__)
def _new_tuple(space: ObjectSpace, cls: ClassVariable, iterable: VariableTracker | None = None) -> Outcome:
    return allocated(space, TupleVariable([] if iterable is None else all_items(space, iterable), cls), tuple.__new__)


@models(collections.namedtuple("Pair", "first").first.__class__.__get__)  # type: ignore[attr-defined]
def _named_item(space: ReadSpace, getter: Realised, instance: Realised, cls: VariableTracker = NONE) -> VariableTracker:
    if not isinstance(instance, TupleVariable):
        return getter
    return items_of(space, instance)[space.guards.guarded_call(position_of, getter)]


# Reading


def _is_unread(sequence: SequenceVariable) -> bool:
    """Whether guards can ask the real sequence in the variable's place, which spares a guard on its exact length."""
    return not sequence.loaded and not sequence.changed


def _has_known_ends(space: ReadSpace, sequence: SequenceVariable) -> bool:
    """Whether the sequence isn't loaded, and holds what is left of the real one followed by what was appended.

    That isn't sure for a deque with a `maxlen`, where appending may have pushed items out.
    """
    base = base_of(sequence)
    if sequence.loaded or base is tuple:
        return False
    if base is list or not sequence.items:
        return True
    limit = Attribute(sequence.source, "maxlen")  # type: ignore[arg-type]
    return space.guards.identity(limit, sequence.value.maxlen, None)


def at_an_end(space: ReadSpace, sequence: SequenceVariable, index: int) -> VariableTracker | None:
    """The item at this index if it can be found with no guard on the exact length, and else None."""
    if not _has_known_ends(space, sequence) or sequence.stores:
        return None
    if -len(sequence.items) <= index < 0:
        return sequence.items[index]
    return item_at_an_end(space, sequence, index if index >= 0 else index + len(sequence.items))


@models_each(*_methods("__len__"))
def _length(space: ReadSpace, method: Any, sequence: SequenceVariable) -> VariableTracker:
    if not _has_known_ends(space, sequence):
        return ConstantVariable(len(items_of(space, sequence)))
    before = space.variable_builder.build(Computed(method, (sequence.source,)), method(sequence.value))  # type: ignore[arg-type]
    growth = len(sequence.items) - sum(sequence.popped)
    return compute(space, operator.add, before, ConstantVariable(growth)) if growth else before


def _is_empty(space: ReadSpace, sequence: SequenceVariable) -> bool:
    method = base_of(sequence).__len__
    if _is_unread(sequence) and method(sequence.value):
        return space.guards.identity(Computed(method, (sequence.source,)), method(sequence.value), 0)  # type: ignore[arg-type]
    return not (sequence.items or at_an_end(space, sequence, 0) or items_of(space, sequence))


EMPTINESS.update(dict.fromkeys(_methods("__len__"), _is_empty))


@models(*_methods("__getitem__"))
def _get_item(space: ObjectSpace, sequence: SequenceVariable, key: Realised) -> VariableTracker:
    is_list_or_tuple = base_of(sequence) is not deque
    if key.cls.value is int and isinstance(key, (ConstantVariable, InputScalar)) and is_list_or_tuple:
        is_generic = isinstance(key, InputScalar) and sequence.source is not None and not sequence.changed
        if is_generic or (_is_unread(sequence) and base_of(sequence) is list):
            if (item := item_from_outside(space, sequence, scalar_source(key), key.value)) is not None:
                return item
    index = subscript(space, key)
    if type(index) is int and (item := at_an_end(space, sequence, index)) is not None:
        return item
    if _is_tail(index) and base_of(sequence) is list and at_an_end(space, sequence, index.start) is not None:
        return ListVariable([at_an_end(space, sequence, each) or NONE for each in range(index.start, 0)])
    items = items_of(space, sequence)
    if type(index) is int and -len(items) <= index < len(items):
        return items[index]
    found = call_real(space, operator.getitem, base_of(sequence)(items), index)
    return _like(sequence, found) if type(index) is slice else found


def _is_tail(index: Any) -> bool:
    """Whether the index is a slice of the last few items, as in `losses[-10:]`."""
    return type(index) is slice and index.stop is None and index.step is None and (index.start or 0) < 0


@models(*_methods("__contains__"))
def _contains(space: ObjectSpace, sequence: SequenceVariable, item: VariableTracker) -> VariableTracker:
    return boolean(any(is_equal(space, each, item) for each in list(items_of(space, sequence))))


@models(*_methods("count"))
def _count(space: ObjectSpace, sequence: SequenceVariable, item: VariableTracker) -> VariableTracker:
    return ConstantVariable(sum(is_equal(space, each, item) for each in list(items_of(space, sequence))))


def find_item(space: ObjectSpace, sequence: SequenceVariable, item: VariableTracker, *bounds: int) -> int | None:
    items = list(items_of(space, sequence))
    positions = range(len(items))[slice(*(*bounds, None, None)[:2])]
    return next((index for index in positions if is_equal(space, items[index], item)), None)


@models_each(*_methods("index"))
def _index(
    space: ObjectSpace, method: Any, sequence: SequenceVariable, item: VariableTracker, *bounds: int
) -> VariableTracker:
    found = find_item(space, sequence, item, *bounds)
    if found is None:
        call_real(space, method, base_of(sequence)(), constant_of(space, item))
    return ConstantVariable(found)


def _compare(space: ObjectSpace, function: Any, left: SequenceVariable, right: Realised) -> Outcome:
    if not isinstance(right, SequenceVariable) or base_of(right) is not base_of(left):
        return NOT_IMPLEMENTED
    ours, theirs = list(items_of(space, left)), list(items_of(space, right))
    is_equality = function in (operator.eq, operator.ne)
    if not is_equality or len(ours) == len(theirs):
        for one, other in zip(ours, theirs, strict=False):
            if not is_equal(space, one, other):
                return boolean(function is operator.ne) if is_equality else space.tail_call(function, one, other)
    return boolean(function(len(ours), len(theirs)))


for _function, _rule in COMPARISONS.items():
    for _method in _methods(_rule.method):
        add_model(_method, adapt(_compare, _function))


@models(*methods_of(_CAN_BE_JOINED, "__add__"))
def _concatenate(space: ReadSpace, left: SequenceVariable, right: Realised) -> VariableTracker:
    if not isinstance(right, SequenceVariable) or base_of(right) is not base_of(left):
        return NOT_IMPLEMENTED
    return _sized_like(space, left, [*items_of(space, left), *items_of(space, right)])


@models(*methods_of([torch.Size], "__radd__"))
def _prepend_to_size(space: ReadSpace, right: TupleVariable, left: Realised) -> VariableTracker:
    if not isinstance(left, TupleVariable):
        return NOT_IMPLEMENTED
    return _sized_like(space, right, [*items_of(space, left), *items_of(space, right)])


def _sized_like(space: ReadSpace, sequence: SequenceVariable, items: list[VariableTracker]) -> VariableTracker:
    if sequence.cls.value is torch.Size and any(space.realise(item).cls.value is not int for item in items):
        raise NotModelled
    return _like(sequence, items)


@models(*methods_of(_CAN_BE_JOINED, "__mul__", "__rmul__"))
def _repeat(space: ReadSpace, sequence: SequenceVariable, times: Realised) -> VariableTracker:
    if not isinstance(times, SCALAR_VARIABLES) or times.cls.value not in (int, bool):
        if lookup(space, times.cls, "__index__") is None:
            return NOT_IMPLEMENTED
        raise NotModelled
    return _like(sequence, items_of(space, sequence) * constant_of(space, times))


@models(list.copy, deque.copy, deque.__copy__)
def _copy(space: ReadSpace, sequence: ListVariable) -> VariableTracker:
    if base_of(sequence) is deque and sequence.cls.value is not deque:
        raise NotModelled  # The copy is made by calling the subclass.
    return ListVariable(items_of(space, sequence).copy())
