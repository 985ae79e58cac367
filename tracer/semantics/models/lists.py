"""Lists, tuples, deques and slices. A method that only moves items about is the real one, run on their variables."""

from __future__ import annotations

import collections
import functools
import operator
from collections import deque
from typing import Any

import torch

from tracer.guards.sources import Computed
from tracer.recording.building import built_by
from tracer.semantics import polyfills
from tracer.semantics.classes import lookup
from tracer.semantics.iteration import all_items, drain_then, plain_items
from tracer.semantics.models.instances import allocated
from tracer.semantics.operators import COMPARISONS, EMPTINESS, binary, index_of, is_equal, is_identical, is_true
from tracer.semantics.registry import Looked, adapt, add_model, models, models_each, reads
from tracer.semantics.scalars import SCALAR_VARIABLES, as_traced, compute, constant_of, parts_of_slice, scalar_source
from tracer.semantics.sequences import base_of, item_at_an_end, item_from_outside, items_of
from tracer.semantics.space import Mismatch, Outcome, Space
from tracer.variables import (
    FALSE,
    NONE,
    NOT_IMPLEMENTED,
    ClassVariable,
    ConstantVariable,
    InputScalar,
    ListVariable,
    ObjectVariable,
    SequenceVariable,
    TupleVariable,
    VariableTracker,
    boolean,
    fixed_class,
)

_BASES = (list, tuple, deque)
built_by(slice, slice, "start", "stop", "step")


def _methods(name: str, *bases: type) -> list[Any]:
    return [vars(base)[name] for base in bases or (*_BASES, torch.Size) if name in vars(base)]


@models(slice)
def new_slice(space: Space, first: VariableTracker, *rest: VariableTracker) -> VariableTracker:
    if len(rest) > 2:
        raise Mismatch
    start, stop, step = (first, *rest, NONE)[:3] if rest else (NONE, first, NONE)
    return ObjectVariable(fixed_class(slice), start=start, stop=stop, step=step)


def _subscript(space: Space, key: VariableTracker) -> Any:
    if key.cls.value is slice:
        return slice(*(None if part is NONE else index_of(space, part) for part in parts_of_slice(space, key)))
    if type(key) is ConstantVariable:
        return int(key.value) if type(key.value) is bool else key.value
    if lookup(space, key.cls, "__index__") is None:
        raise Mismatch
    return index_of(space, key)


def _really(space: Space, method: Any, *args: Any) -> Any:
    try:
        return method(*args)
    except Exception as error:
        raise as_traced(space, error) from None


def _like(sequence: SequenceVariable, items: Any) -> SequenceVariable:
    """A new plain sequence of the same builtin."""
    if isinstance(sequence, TupleVariable):
        return TupleVariable(items, sequence.cls if sequence.cls.value is torch.Size else None)
    return ListVariable(items)


# Making


@models_each(list.__new__, deque.__new__)
def _new_list(
    space: Space, new: Any, cls: ClassVariable, /, *args: VariableTracker, **kwargs: VariableTracker
) -> Outcome:
    return allocated(space, ListVariable(new.__self__(), cls), new)


@models(list.__init__)
def _init_list(space: Space, target: ListVariable, iterable: Looked | None = None) -> Outcome:
    if items_of(space, target):
        _rearrange(space, list.clear, target)
    return NONE if iterable is None else _extend(space, list.extend, target, iterable)


@models(deque.__init__)
def _init_deque(
    space: Space, target: ListVariable, /, iterable: Looked | None = None, maxlen: Looked = NONE
) -> Outcome:
    if space.epilogue.is_real(target):
        raise Mismatch
    space.undo.assign(target, "items", _really(space, deque, (), constant_of(space, maxlen)))
    return NONE if iterable is None else _extend(space, deque.extend, target, iterable)


@reads(deque.maxlen)
def _maxlen(space: Space, target: ListVariable) -> VariableTracker:
    return space.literal(items_of(space, target).maxlen)


@models(tuple)
def to_tuple(space: Space, iterable: Looked | None = None) -> Outcome:
    if iterable is not None and iterable.cls.value is tuple:
        return iterable
    items = [] if iterable is None else plain_items(space, iterable)
    return drain_then(space, tuple, (), iterable) if items is None else TupleVariable(items)  # type: ignore[arg-type]


@models(tuple.__new__)
def _new_tuple(space: Space, cls: ClassVariable, iterable: VariableTracker | None = None) -> Outcome:
    return allocated(space, TupleVariable([] if iterable is None else all_items(space, iterable), cls), tuple.__new__)


@models(collections.namedtuple("Pair", "first").first.__class__.__get__)  # type: ignore[attr-defined]
def _named_item(space: Space, getter: Looked, instance: Looked, cls: VariableTracker = NONE) -> VariableTracker:
    if not isinstance(instance, TupleVariable):
        return getter
    return items_of(space, instance)[space.guards.fact(_position_of, getter)]


def _position_of(getter: Any) -> int:
    return getter.__reduce__()[1][0]


# Reading


def _is_unread(sequence: SequenceVariable) -> bool:
    """Whether questions about it can go to the real one, which spares a guard on its exact length."""
    return not sequence.loaded and not sequence.changed


def _has_known_ends(sequence: SequenceVariable) -> bool:
    """Whether it is what is left of the real one, and then what was appended. A deque may have pushed items out."""
    base = base_of(sequence)
    return not sequence.loaded and (base is list or (base is deque and not sequence.items))


def _at_an_end(space: Space, sequence: SequenceVariable, index: int) -> VariableTracker | None:
    """An item that is found with no guard on the exact length."""
    if not _has_known_ends(sequence) or sequence.stores:
        return None
    if -len(sequence.items) <= index < 0:
        return sequence.items[index]
    return item_at_an_end(space, sequence, index if index >= 0 else index + len(sequence.items))


@models_each(*_methods("__len__"))
def _length(space: Space, method: Any, sequence: SequenceVariable) -> VariableTracker:
    if not _has_known_ends(sequence):
        return ConstantVariable(len(items_of(space, sequence)))
    before = space.lifter.lift(Computed(method, (sequence.source,)), method(sequence.value))  # type: ignore[arg-type]
    growth = len(sequence.items) - sum(sequence.popped)
    return compute(space, operator.add, before, ConstantVariable(growth)) if growth else before


def _is_empty(space: Space, sequence: SequenceVariable) -> bool:
    method = base_of(sequence).__len__
    if _is_unread(sequence) and method(sequence.value):
        return space.guards.identity(Computed(method, (sequence.source,)), method(sequence.value), 0)  # type: ignore[arg-type]
    return not (sequence.items or _at_an_end(space, sequence, 0) or items_of(space, sequence))


EMPTINESS.update(dict.fromkeys(_methods("__len__"), _is_empty))


@models(*_methods("__getitem__"))
def _get_item(space: Space, sequence: SequenceVariable, key: Looked) -> VariableTracker:
    is_list_or_tuple = base_of(sequence) is not deque
    if key.cls.value is int and isinstance(key, (ConstantVariable, InputScalar)) and is_list_or_tuple:
        is_generic = isinstance(key, InputScalar) and sequence.source is not None and not sequence.changed
        if is_generic or (_is_unread(sequence) and base_of(sequence) is list):
            if (item := item_from_outside(space, sequence, scalar_source(key), key.value)) is not None:
                return item
    index = _subscript(space, key)
    if type(index) is int and (item := _at_an_end(space, sequence, index)) is not None:
        return item
    if _is_tail(index) and base_of(sequence) is list and _at_an_end(space, sequence, index.start) is not None:
        return ListVariable([_at_an_end(space, sequence, each) or NONE for each in range(index.start, 0)])
    items = items_of(space, sequence)
    if type(index) is int and -len(items) <= index < len(items):
        return items[index]
    found = _really(space, operator.getitem, base_of(sequence)(items), index)
    return _like(sequence, found) if type(index) is slice else found


def _is_tail(index: Any) -> bool:
    """As in `history[-10:]`."""
    return type(index) is slice and index.stop is None and index.step is None and (index.start or 0) < 0


@models(*_methods("__contains__"))
def _contains(space: Space, sequence: SequenceVariable, item: VariableTracker) -> VariableTracker:
    return boolean(any(is_equal(space, each, item) for each in list(items_of(space, sequence))))


@models(*_methods("count"))
def _count(space: Space, sequence: SequenceVariable, item: VariableTracker) -> VariableTracker:
    return ConstantVariable(sum(is_equal(space, each, item) for each in list(items_of(space, sequence))))


def _find(space: Space, sequence: SequenceVariable, item: VariableTracker, *bounds: int) -> int | None:
    items = list(items_of(space, sequence))
    positions = range(len(items))[slice(*(*bounds, None, None)[:2])]
    return next((index for index in positions if is_equal(space, items[index], item)), None)


@models_each(*_methods("index"))
def _index(
    space: Space, method: Any, sequence: SequenceVariable, item: VariableTracker, *bounds: int
) -> VariableTracker:
    found = _find(space, sequence, item, *bounds)
    if found is None:
        _really(space, method, base_of(sequence)(), constant_of(space, item))
    return ConstantVariable(found)


def _compare(space: Space, function: Any, left: SequenceVariable, right: Looked) -> Outcome:
    if not isinstance(right, SequenceVariable) or base_of(right) is not base_of(left):
        return NOT_IMPLEMENTED
    ours, theirs = list(items_of(space, left)), list(items_of(space, right))
    is_equality = function in (operator.eq, operator.ne)
    if not is_equality or len(ours) == len(theirs):
        for one, other in zip(ours, theirs, strict=False):
            if not is_equal(space, one, other):
                return boolean(function is operator.ne) if is_equality else space.hand_over(function, one, other)
    return boolean(function(len(ours), len(theirs)))


for _function, _rule in COMPARISONS.items():
    for _method in _methods(_rule.method):
        add_model(_method, adapt(_compare, _function))


@models(*_methods("__add__", list, tuple, torch.Size))
def _concatenate(space: Space, left: SequenceVariable, right: Looked) -> VariableTracker:
    if not isinstance(right, SequenceVariable) or base_of(right) is not base_of(left):
        return NOT_IMPLEMENTED
    return _sized_like(space, left, [*items_of(space, left), *items_of(space, right)])


@models(*_methods("__radd__", torch.Size))
def _prepend_to_size(space: Space, right: TupleVariable, left: Looked) -> VariableTracker:
    if not isinstance(left, TupleVariable):
        return NOT_IMPLEMENTED
    return _sized_like(space, right, [*items_of(space, left), *items_of(space, right)])


def _sized_like(space: Space, sequence: SequenceVariable, items: list[VariableTracker]) -> VariableTracker:
    if sequence.cls.value is torch.Size and any(space.look(item).cls.value is not int for item in items):
        raise Mismatch
    return _like(sequence, items)


@models(*_methods("__mul__", list, tuple, torch.Size), *_methods("__rmul__", list, tuple, torch.Size))
def _repeat(space: Space, sequence: SequenceVariable, times: Looked) -> VariableTracker:
    if not isinstance(times, SCALAR_VARIABLES) or times.cls.value not in (int, bool):
        if lookup(space, times.cls, "__index__") is None:
            return NOT_IMPLEMENTED
        raise Mismatch
    return _like(sequence, items_of(space, sequence) * constant_of(space, times))


@models(list.copy, deque.copy, deque.__copy__)
def _copy(space: Space, sequence: ListVariable) -> VariableTracker:
    return ListVariable(items_of(space, sequence).copy())


# Changing


@models_each(list.append, deque.append)
def append(space: Space, method: Any, target: ListVariable, item: VariableTracker) -> VariableTracker:
    if method is deque.append and target.loaded:
        space.undo.snapshot(target, "items")
        space.undo.assign(target, "moves", target.moves + 1)
        target.items.append(item)
    else:
        space.undo.append(target.items, item)
    space.change(target, method, item)
    return NONE


@models_each(list.extend, deque.extend, deque.extendleft)
def _extend(space: Space, method: Any, target: ListVariable, iterable: Looked) -> Outcome:
    add = {list.extend: list.append, deque.extend: deque.append, deque.extendleft: deque.appendleft}[method]
    items = plain_items(space, iterable)
    if items is None:
        return space.hand_over(polyfills.extend, space.literal(add), target, iterable)
    for item in items:
        (_insert if add is deque.appendleft else append)(space, add, target, item)
    return NONE


@models(list.__iadd__, deque.__iadd__)
def _extend_in_place(space: Space, target: ListVariable, iterable: Looked) -> Outcome:
    if plain_items(space, iterable) is None:
        return drain_then(space, base_of(target).__iadd__, (target,), iterable)
    _extend(space, base_of(target).extend, target, iterable)
    return target


def _move_items(space: Space, method: Any, target: ListVariable, args: tuple[Any, ...], logged: tuple[Any, ...]) -> Any:
    items_of(space, target)
    space.undo.snapshot(target, "items")
    result = _really(space, method, target.items, *args)
    if method is not deque.rotate or len(target.items) > 1:
        space.undo.assign(target, "moves", target.moves + 1)
    space.change(target, method, *logged)
    return result


@models_each(list.pop, deque.pop, deque.popleft)
def _pop(space: Space, method: Any, target: ListVariable, *keys: Looked) -> VariableTracker:
    indexes = [_subscript(space, key) for key in keys]
    index = 0 if method is deque.popleft else indexes[0] if indexes else -1
    is_at_an_end = type(index) is int and index in (0, -1) and len(keys) <= (method is list.pop)
    if is_at_an_end and index == -1 and target.items and method is list.pop:
        item = target.items.pop()
        space.undo.later(target.items.append, item)
    elif is_at_an_end and (item := _at_an_end(space, target, index)) is not None:
        front, back = target.popped
        space.undo.assign(target, "popped", (front + (index == 0), back + (index == -1)))
    else:
        return _rearrange(space, method, target, *keys)
    space.change(target, method, *map(ConstantVariable, indexes))
    return item


@models_each(
    *(list.clear, list.reverse, list.__delitem__, list.__imul__),
    *(deque.clear, deque.reverse, deque.rotate, deque.__delitem__),
)
def _rearrange(space: Space, method: Any, target: ListVariable, *keys: Looked) -> VariableTracker:
    indexes = tuple(_subscript(space, key) for key in keys)
    result = _move_items(space, method, target, indexes, tuple(map(ConstantVariable, indexes)))
    return target if method is list.__imul__ else result or NONE


@models_each(deque.appendleft, list.insert, deque.insert)
def _insert(space: Space, method: Any, target: ListVariable, *args: VariableTracker) -> VariableTracker:
    indexes = [index_of(space, index) for index in args[:-1]]
    _move_items(space, method, target, (*indexes, *args[-1:]), (*map(ConstantVariable, indexes), *args[-1:]))
    return NONE


def _can_store_unseen(space: Space, target: ListVariable, key: VariableTracker) -> bool:
    """As in `outputs[step] = y`, which needs to know neither the step nor the other items."""
    if not isinstance(key, InputScalar) or key.kind is not int or key.pinned or base_of(target) is not list:
        return False
    is_as_long_as_it_was = not (target.loaded or target.items or any(target.popped))
    return is_as_long_as_it_was and item_from_outside(space, target, key.source, key.value) is not None


@models_each(list.__setitem__, deque.__setitem__)
def _set_item(space: Space, method: Any, target: ListVariable, key: Looked, value: VariableTracker) -> VariableTracker:
    if _can_store_unseen(space, target, key):
        space.undo.assign(target, "stores", (*target.stores, (key, value)))
        space.change(target, method, key, value)
        return NONE
    index, items = _subscript(space, key), items_of(space, target)
    if type(index) is int and -len(items) <= index < len(items):
        space.undo.later(items.__setitem__, index, items[index])
        items[index] = value
        space.change(target, method, ConstantVariable(index), value)
    else:
        new = list(all_items(space, value)) if type(index) is slice else []
        _move_items(space, method, target, (index, new), (ConstantVariable(index), TupleVariable(new)))
    return NONE


@models_each(list.remove, deque.remove)
def _remove(space: Space, method: Any, target: ListVariable, item: VariableTracker) -> VariableTracker:
    found = _find(space, target, item)
    if found is None:
        _really(space, method, base_of(target)(), None if method is list.remove else constant_of(space, item))
    return _rearrange(space, base_of(target).__delitem__, target, ConstantVariable(found))


# Sorting


@models(sorted)
def _sorted(space: Space, iterable: VariableTracker, /, **options: VariableTracker) -> Outcome:
    return space.hand_over(polyfills.sorted_list, iterable, **options)


@models(list.sort)
def _sort(
    space: Space, target: ListVariable, *, key: VariableTracker = NONE, reverse: VariableTracker = FALSE
) -> Outcome:
    if is_identical(space, key, NONE):
        return _arrange(space, target, target, reverse)
    return space.hand_over(polyfills.sort_by_key, target, key, space.literal(polyfills.arrange), reverse)


@models(polyfills.arrange)
def _arrange(space: Space, target: ListVariable, ranks: ListVariable, reverse: VariableTracker) -> VariableTracker:
    looked = [space.look(rank) for rank in items_of(space, ranks)]

    def compare(one: int, other: int) -> int:
        """Sorting only ever asks whether one is less."""
        return -is_true(space, space.settle(binary(space, operator.lt, looked[one], looked[other])))

    order = sorted(range(len(looked)), key=functools.cmp_to_key(compare), reverse=is_true(space, reverse))
    items = items_of(space, target)
    return _set_item(space, list.__setitem__, target, new_slice(space, NONE), TupleVariable(items[i] for i in order))
