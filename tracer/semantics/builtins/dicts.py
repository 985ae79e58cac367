"""Models of `dict`, `OrderedDict` and `defaultdict`. Their iterators and views are in `views.py`."""

from __future__ import annotations

import collections
import functools
import operator
from collections import OrderedDict, defaultdict
from typing import Any

from tracer.ir.guards.sources import MISSING, Computed, Entry
from tracer.recording.guard_log import source_of
from tracer.semantics.builtins.instances import allocated
from tracer.semantics.protocol import mappings, polyfills
from tracer.semantics.protocol.classes import inherits, lookup
from tracer.semantics.protocol.descriptors import call_special, stored_fields
from tracer.semantics.protocol.fields import field, store_field
from tracer.semantics.protocol.keys import key_in
from tracer.semantics.protocol.operators import EMPTINESS, is_equal, is_identical, is_true
from tracer.semantics.protocol.scalars import compute
from tracer.semantics.registry import Realised, methods_of, models, models_each, replaces
from tracer.semantics.space import CallSpace, NotModelled, ObjectSpace, Outcome, ReadSpace, WriteSpace
from tracer.variables import (
    NONE,
    NOT_IMPLEMENTED,
    TRUE,
    ClassVariable,
    ConstantVariable,
    DictVariable,
    InputScalar,
    LazyVariable,
    TupleVariable,
    VariableTracker,
    boolean,
    fixed_class,
)

dict_methods = functools.partial(methods_of, (dict, OrderedDict, defaultdict))
stored_fields(defaultdict, "default_factory", default=NONE)


# Making


@models(dict.__new__)
def _new(
    space: WriteSpace, cls: ClassVariable, /, *args: VariableTracker, **kwargs: VariableTracker
) -> VariableTracker:
    return allocated(space, DictVariable(cls), dict.__new__)


@models(defaultdict.__init__)
def _init_with_factory(
    space: ObjectSpace,
    mapping: DictVariable,
    factory: VariableTracker = NONE,
    /,
    *args: Realised,
    **kwargs: VariableTracker,
) -> Outcome:
    if not is_identical(space, factory, NONE) and space.apply(callable, factory) is not TRUE:
        raise NotModelled
    store_field(space, mapping, "default_factory", factory)
    return update(space, dict.update, mapping, *args, **kwargs)


@models_each(dict.__init__, OrderedDict.__init__, *dict_methods("update"))
def update(
    space: ObjectSpace, method: Any, mapping: DictVariable, other: Realised | None = None, /, **kwargs: VariableTracker
) -> Outcome:
    # OrderedDict goes through a subclass's `__setitem__`, and dict doesn't.
    is_direct = method.__objclass__ is dict or inherits(space, mapping.cls, "__setitem__", OrderedDict.__setitem__)
    if not is_direct or not (other is None or is_plain_mapping(space, other)):
        store = space.literal(mapping.base.__setitem__ if is_direct else operator.setitem)
        return space.tail_call(
            polyfills.update_dict, store, mapping, other or TupleVariable(), space.apply(dict, **kwargs)
        )
    for key, value in [] if other is None else list(mappings.entries_of(space, other).values()):  # type: ignore[arg-type]
        set_item(space, mapping, key, value)
    for name, value in kwargs.items():
        set_item(space, mapping, ConstantVariable(name), value)
    return NONE


def is_plain_mapping(space: ReadSpace, mapping: VariableTracker) -> bool:
    """Whether the mapping is a dict whose entries `dict.update` copies without calling any of its methods."""
    return isinstance(mapping, DictVariable) and (
        mapping.cls.fixed or inherits(space, mapping.cls, "__iter__", dict.__iter__)
    )


@models(*dict_methods("fromkeys"))
def _from_keys(space: CallSpace, cls: VariableTracker, keys: VariableTracker, value: VariableTracker = NONE) -> Outcome:
    return space.tail_call(polyfills.from_keys, cls, keys, value)


@models_each(*dict_methods("copy", "__copy__"))
def _copy(space: CallSpace, method: Any, mapping: DictVariable) -> Outcome:
    if method.__objclass__ is defaultdict:
        return space.start_call(mapping.cls, (field(space, mapping, "default_factory") or NONE, mapping))
    return space.start_call(fixed_class(dict) if method is dict.copy else mapping.cls, (mapping,))


@models_each(*dict_methods("__or__", "__ror__"))
def _merged(space: ObjectSpace, method: Any, mapping: DictVariable, other: Realised) -> VariableTracker:
    if not isinstance(other, DictVariable):
        return NOT_IMPLEMENTED
    merged: Any = space.run_to_end(_copy(space, method.__objclass__.copy, mapping))
    if method.__name__ == "__ror__":
        _clear(space, merged)
    for each in (other,) if method.__name__ == "__or__" else (other, mapping):
        space.run_to_end(update(space, merged.base.update, merged, each))
    return merged


@models(*dict_methods("__ior__"))
def _merge(space: ObjectSpace, mapping: DictVariable, other: Realised) -> VariableTracker:
    space.run_to_end(update(space, mapping.base.update, mapping, other))
    return mapping


# Reading


def find(space: ObjectSpace, mapping: DictVariable, key: VariableTracker) -> VariableTracker | None:
    """The value under a key, or None. In an unchanged dict from outside, a changing key isn't specialised."""
    key = space.realise(key)
    if isinstance(key, InputScalar) and not key.is_specialised and mapping.source is not None and not mapping.changed:
        source, value = Entry(mapping.source, key.source), dict.get(mapping.value, key.value, MISSING)
        return LazyVariable(source, value) if space.guards.presence(source, value) else None
    return mappings.find(space, mapping, key_in(space, mapping, key))


@models(dict.__getitem__)
def _get_item(space: ObjectSpace, mapping: DictVariable, key: VariableTracker) -> Outcome:
    if (found := find(space, mapping, key)) is not None:
        return found
    if (fallback := lookup(space, mapping.cls, "__missing__")) is not None:
        return call_special(space, fallback, mapping, key)
    raise space.error(KeyError, key)


@models(defaultdict.__missing__)
def _fill_missing(space: CallSpace, mapping: DictVariable, key: VariableTracker) -> Outcome:
    if is_identical(space, field(space, mapping, "default_factory") or NONE, NONE):
        raise space.error(KeyError, key)
    return space.tail_call(polyfills.fill_missing, mapping, key)


@models(dict.get)
def _get(
    space: ObjectSpace, mapping: DictVariable, key: VariableTracker, default: VariableTracker = NONE
) -> VariableTracker:
    return find(space, mapping, key) or default


@models(dict.__contains__)
def _contains(space: ObjectSpace, mapping: DictVariable, key: VariableTracker) -> VariableTracker:
    return boolean(find(space, mapping, key) is not None)


@models(dict.__len__)
def _length(space: ReadSpace, mapping: DictVariable) -> VariableTracker:
    if mapping.loaded:
        return ConstantVariable(len(mapping.entries))
    before = space.variable_builder.build(Computed(dict.__len__, (source_of(mapping),)), dict.__len__(mapping.value))
    growth = mappings.growth_of(space, mapping)
    return compute(space, operator.add, before, ConstantVariable(growth)) if growth else before


def _is_empty(space: ReadSpace, mapping: DictVariable) -> bool:
    if not mapping.loaded and any(mapping.entries.values()):
        return False
    if mapping.loaded or mapping.changed or not dict.__len__(mapping.value):
        return not mappings.entries_of(space, mapping)
    return space.guards.identity(Computed(dict.__len__, (source_of(mapping),)), dict.__len__(mapping.value), 0)


EMPTINESS[dict.__len__] = _is_empty


@models_each(*dict_methods("__eq__", "__ne__"))
def _compare(space: ObjectSpace, method: Any, left: DictVariable, right: Realised) -> VariableTracker:
    if not isinstance(right, DictVariable):
        return NOT_IMPLEMENTED
    ours, theirs = (list(mappings.entries_of(space, mapping).values()) for mapping in (left, right))
    equal = len(ours) == len(theirs) and all(
        (other := find(space, right, key)) is not None and is_equal(space, value, other) for key, value in ours
    )
    if equal and method.__objclass__ is OrderedDict and right.base is OrderedDict:
        equal = all(is_equal(space, one[0], other[0]) for one, other in zip(ours, theirs, strict=True))
    return boolean(equal == (method.__name__ == "__eq__"))


# Changing


@models(*dict_methods("__setitem__"))
def set_item(
    space: ObjectSpace, mapping: DictVariable, key: VariableTracker, value: VariableTracker
) -> VariableTracker:
    mappings.store(space, mapping, key_in(space, mapping, key), key, value)
    space.record_mutation(mapping, mapping.base.__setitem__, key, value)
    return NONE


@models(*dict_methods("setdefault"))
def _set_default(
    space: ObjectSpace, mapping: DictVariable, key: VariableTracker, default: VariableTracker = NONE
) -> Outcome:
    if mapping.base is OrderedDict and not mapping.cls.fixed:
        return space.tail_call(_set_default_by_methods, mapping, key, default)
    found = find(space, mapping, key)
    if found is None:
        set_item(space, mapping, key, default)
    return found or default


def _set_default_by_methods(mapping: Any, key: Any, default: Any) -> Any:
    if key in mapping:
        return mapping[key]
    mapping[key] = default
    return default


@models(*dict_methods("pop"))
def _pop(
    space: ObjectSpace, mapping: DictVariable, key: VariableTracker, default: VariableTracker | None = None
) -> VariableTracker:
    found = mappings.find(space, mapping, at := key_in(space, mapping, key))
    if found is not None:
        mappings.remove(space, mapping, at)
        space.record_mutation(mapping, mapping.base.__delitem__, key)
    elif default is None:
        raise space.error(KeyError, key)
    return found or default  # type: ignore[return-value]


@models(*dict_methods("__delitem__"))
def _delete_item(space: ObjectSpace, mapping: DictVariable, key: VariableTracker) -> VariableTracker:
    _pop(space, mapping, key)
    return NONE


@models(dict.popitem)
def _pop_last(space: ObjectSpace, mapping: DictVariable) -> VariableTracker:
    if not mappings.entries_of(space, mapping):
        raise space.error(KeyError, "popitem(): dictionary is empty")
    return _pop_item(space, mapping)


@models(OrderedDict.popitem)
def _pop_item(space: ObjectSpace, mapping: DictVariable, /, last: VariableTracker = TRUE) -> VariableTracker:
    entries = mappings.entries_of(space, mapping)
    if not entries:
        raise space.error(KeyError, "dictionary is empty")
    key = next(reversed(entries.values()) if is_true(space, last) else iter(entries.values()))[0]
    return TupleVariable([key, _pop(space, mapping, key)])


@models(*dict_methods("clear"))
def _clear(space: WriteSpace, mapping: DictVariable) -> VariableTracker:
    space.undo.snapshot(mapping, "entries")
    space.undo.assign(mapping, "loaded", True)
    mapping.entries.clear()
    space.record_mutation(mapping, mapping.base.clear)
    return NONE


@models(OrderedDict.move_to_end)
def _move_to_end(
    space: ObjectSpace, mapping: DictVariable, /, key: VariableTracker, last: VariableTracker = TRUE
) -> Outcome:
    entries, at, to_end = mappings.entries_of(space, mapping), key_in(space, mapping, key), is_true(space, last)
    if at not in entries:
        raise space.error(KeyError, key)
    space.undo.snapshot(mapping, "entries")
    moved = {at: entries.pop(at)}
    order = entries | moved if to_end else moved | entries
    entries.clear()
    entries.update(order)
    space.record_mutation(mapping, OrderedDict.move_to_end, key, boolean(to_end))
    return NONE


@replaces(collections._count_elements)  # type: ignore[attr-defined]
def _count_elements(counts: Any, iterable: Any, /) -> None:
    for item in iterable:
        counts[item] = counts.get(item, 0) + 1
