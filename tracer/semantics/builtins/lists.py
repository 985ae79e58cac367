"""Models that make and change lists and deques. The methods that only read are in `tuples.py`.

A method that only moves items about is the real one, run on a container of variables.
"""

from __future__ import annotations

import functools
import operator
from collections import deque
from typing import Any

from tracer.semantics.builtins.instances import allocated
from tracer.semantics.builtins.tuples import at_an_end, call_real, find_item, new_slice, subscript
from tracer.semantics.protocol import polyfills
from tracer.semantics.protocol.iteration import all_items, drain_then, plain_items
from tracer.semantics.protocol.operators import binary, index_of, is_identical, is_true
from tracer.semantics.protocol.scalars import constant_of
from tracer.semantics.protocol.sequences import base_of, item_from_outside, items_of
from tracer.semantics.registry import Realised, models, models_each, reads
from tracer.semantics.space import CallSpace, NotModelled, ObjectSpace, Outcome, ReadSpace, WriteSpace
from tracer.variables import (
    FALSE,
    NONE,
    ClassVariable,
    ConstantVariable,
    InputScalar,
    ListVariable,
    TupleVariable,
    VariableTracker,
)

# Making


@models_each(list.__new__, deque.__new__)
def _new_list(
    space: WriteSpace, new: Any, cls: ClassVariable, /, *args: VariableTracker, **kwargs: VariableTracker
) -> Outcome:
    return allocated(space, ListVariable(new.__self__(), cls), new)


@models(list.__init__)
def _init_list(space: ObjectSpace, target: ListVariable, iterable: Realised | None = None) -> Outcome:
    if items_of(space, target):
        _rearrange(space, list.clear, target)
    return NONE if iterable is None else _extend(space, list.extend, target, iterable)


@models(deque.__init__)
def _init_deque(
    space: ObjectSpace, target: ListVariable, /, iterable: Realised | None = None, maxlen: Realised = NONE
) -> Outcome:
    if space.side_effects.is_materialised(target):
        raise NotModelled
    space.undo.assign(target, "items", call_real(space, deque, (), constant_of(space, maxlen)))
    return NONE if iterable is None else _extend(space, deque.extend, target, iterable)


@reads(deque.maxlen)
def _maxlen(space: ReadSpace, target: ListVariable) -> VariableTracker:
    return space.literal(items_of(space, target).maxlen)


# Changing


@models_each(list.append, deque.append)
def append(space: WriteSpace, method: Any, target: ListVariable, item: VariableTracker) -> VariableTracker:
    if method is deque.append and target.loaded:
        space.undo.snapshot(target, "items")
        space.undo.assign(target, "moves", target.moves + 1)
        target.items.append(item)
    else:
        space.undo.append(target.items, item)
    space.record_mutation(target, method, item)
    return NONE


@models_each(list.extend, deque.extend, deque.extendleft)
def _extend(space: ObjectSpace, method: Any, target: ListVariable, iterable: Realised) -> Outcome:
    add = {list.extend: list.append, deque.extend: deque.append, deque.extendleft: deque.appendleft}[method]
    items = plain_items(space, iterable)
    if items is None:
        return space.tail_call(polyfills.extend, space.literal(add), target, iterable)
    for item in items:
        (_insert if add is deque.appendleft else append)(space, add, target, item)
    return NONE


@models(list.__iadd__, deque.__iadd__)
def _extend_in_place(space: ObjectSpace, target: ListVariable, iterable: Realised) -> Outcome:
    if plain_items(space, iterable) is None:
        return drain_then(space, base_of(target).__iadd__, (target,), iterable)
    _extend(space, base_of(target).extend, target, iterable)
    return target


def _move_items(
    space: WriteSpace, method: Any, target: ListVariable, args: tuple[Any, ...], logged: tuple[Any, ...]
) -> Any:
    """Runs the real method on the variables with `args`, and records the mutation with the variables in `logged`."""
    items_of(space, target)
    space.undo.snapshot(target, "items")
    result = call_real(space, method, target.items, *args)
    if method is not deque.rotate or len(target.items) > 1:
        space.undo.assign(target, "moves", target.moves + 1)
    space.record_mutation(target, method, *logged)
    return result


@models_each(list.pop, deque.pop, deque.popleft)
def _pop(space: ObjectSpace, method: Any, target: ListVariable, *keys: Realised) -> VariableTracker:
    indexes = [subscript(space, key) for key in keys]
    index = 0 if method is deque.popleft else indexes[0] if indexes else -1
    is_at_an_end = type(index) is int and index in (0, -1) and len(keys) <= (method is list.pop)
    if is_at_an_end and index == -1 and target.items and (method is list.pop or not target.loaded):
        item = target.items.pop()
        space.undo.on_undo(target.items.append, item)
    elif is_at_an_end and (item := at_an_end(space, target, index)) is not None:
        front, back = target.popped
        space.undo.assign(target, "popped", (front + (index == 0), back + (index == -1)))
    else:
        return _rearrange(space, method, target, *keys)
    space.record_mutation(target, method, *map(ConstantVariable, indexes))
    return item


@models_each(
    *(list.clear, list.reverse, list.__delitem__, list.__imul__),
    *(deque.clear, deque.reverse, deque.rotate, deque.__delitem__),
)
def _rearrange(space: ObjectSpace, method: Any, target: ListVariable, *keys: Realised) -> VariableTracker:
    indexes = tuple(subscript(space, key) for key in keys)
    result = _move_items(space, method, target, indexes, tuple(map(ConstantVariable, indexes)))
    return target if method is list.__imul__ else result or NONE


@models_each(deque.appendleft, list.insert, deque.insert)
def _insert(space: ObjectSpace, method: Any, target: ListVariable, *args: VariableTracker) -> VariableTracker:
    indexes = [index_of(space, index) for index in args[:-1]]
    _move_items(space, method, target, (*indexes, *args[-1:]), (*map(ConstantVariable, indexes), *args[-1:]))
    return NONE


def _can_store_without_loading(space: ReadSpace, target: ListVariable, key: VariableTracker) -> bool:
    """Whether a store such as `outputs[step] = y` can do without specialising the index or loading the list."""
    if not isinstance(key, InputScalar) or key.kind is not int or key.is_specialised or base_of(target) is not list:
        return False
    is_as_long_as_it_was = not (target.loaded or target.items or any(target.popped))
    return is_as_long_as_it_was and item_from_outside(space, target, key.source, key.value) is not None


@models_each(list.__setitem__, deque.__setitem__)
def _set_item(
    space: ObjectSpace, method: Any, target: ListVariable, key: Realised, value: VariableTracker
) -> VariableTracker:
    if _can_store_without_loading(space, target, key):
        space.undo.assign(target, "stores", (*target.stores, (key, value)))
        space.record_mutation(target, method, key, value)
        return NONE
    index, items = subscript(space, key), items_of(space, target)
    if type(index) is int and -len(items) <= index < len(items):
        space.undo.on_undo(items.__setitem__, index, items[index])
        items[index] = value
        space.record_mutation(target, method, ConstantVariable(index), value)
    else:
        new = list(all_items(space, value)) if type(index) is slice else []
        _move_items(space, method, target, (index, new), (ConstantVariable(index), TupleVariable(new)))
    return NONE


@models_each(list.remove, deque.remove)
def _remove(space: ObjectSpace, method: Any, target: ListVariable, item: VariableTracker) -> VariableTracker:
    found = find_item(space, target, item)
    if found is None:
        call_real(space, method, base_of(target)(), None if method is list.remove else constant_of(space, item))
    return _rearrange(space, base_of(target).__delitem__, target, ConstantVariable(found))


# Sorting


@models(sorted)
def _sorted(space: CallSpace, iterable: VariableTracker, /, **options: VariableTracker) -> Outcome:
    return space.tail_call(polyfills.sorted_list, iterable, **options)


@models(list.sort)
def _sort(
    space: ObjectSpace, target: ListVariable, *, key: VariableTracker = NONE, reverse: VariableTracker = FALSE
) -> Outcome:
    if is_identical(space, key, NONE):
        return _arrange(space, target, target, reverse)
    return space.tail_call(polyfills.sort_by_key, target, key, space.literal(polyfills.arrange), reverse)


@models(polyfills.arrange)
def _arrange(
    space: ObjectSpace, target: ListVariable, ranks: ListVariable, reverse: VariableTracker
) -> VariableTracker:
    realised = [space.realise(rank) for rank in items_of(space, ranks)]

    def compare(one: int, other: int) -> int:
        """Gives -1 or 0, since sorting only ever asks whether one item is less than another."""
        return -is_true(space, space.run_to_end(binary(space, operator.lt, realised[one], realised[other])))

    order = sorted(range(len(realised)), key=functools.cmp_to_key(compare), reverse=is_true(space, reverse))
    items = items_of(space, target)
    return _set_item(space, list.__setitem__, target, new_slice(space, NONE), TupleVariable(items[i] for i in order))
