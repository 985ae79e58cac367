"""Models of the builtins that wrap iterators, such as `zip` and `map`, or consume them, such as `sum` and `max`."""

from __future__ import annotations

import operator
from typing import Any

from tracer.cpython.iterators import advance_enumerate, parts_of
from tracer.ir.guards.sources import Computed, Element, Literal
from tracer.semantics.protocol import polyfills
from tracer.semantics.protocol.descriptors import chain
from tracer.semantics.protocol.iteration import next_item, plain_items, steps, take
from tracer.semantics.protocol.operators import as_index, is_identical, is_true
from tracer.semantics.protocol.scalars import SCALAR_VARIABLES, compute
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.registry import Realised, models, models_each
from tracer.semantics.space import CallSpace, NotModelled, ObjectSpace, Outcome, ReadSpace, WriteSpace
from tracer.support.builtin_types import sum_of_numbers
from tracer.support.iterators import make_map, make_zip
from tracer.variables import (
    EXHAUSTED,
    FALSE,
    NONE,
    ConstantVariable,
    DictIterator,
    Frame,
    LazyVariable,
    NativeObjectVariable,
    ObjectVariable,
    RealIterator,
    SequenceIterator,
    TupleVariable,
    VariableTracker,
    boolean,
    fixed_class,
)

_ZERO, _ONE = ConstantVariable(0), ConstantVariable(1)


_CONSTRUCTORS: dict[type, Any] = {zip: make_zip, map: make_map}


def _wrapper(cls: type, first: VariableTracker, second: VariableTracker) -> VariableTracker:
    """A new `zip`, `enumerate`, `map` or `filter`. Its two fields are what `parts_of` gives for a real one."""
    return NativeObjectVariable(fixed_class(cls), _CONSTRUCTORS.get(cls, cls), first=first, second=second)


def _parts(space: ReadSpace, wrapper: Any) -> tuple[Any, Any]:
    if not wrapper.fields:
        try:
            values = parts_of(wrapper.value)
        except TypeError:
            raise NotModelled from None
        source = Computed(parts_of, (wrapper.source,))
        for index, name in enumerate(("first", "second")):
            wrapper.fields[name] = LazyVariable(Element(source, Literal(index)), values[index], volatile=True)
    return space.realise(wrapper.fields["first"]), space.realise(wrapper.fields["second"])


def _iterators(space: CallSpace, iterables: tuple[VariableTracker, ...]) -> TupleVariable:
    return TupleVariable([space.apply(iter, iterable) for iterable in iterables])


def _is_plain(space: ReadSpace, iterator: VariableTracker) -> bool:
    return isinstance(space.realise(iterator), (SequenceIterator, DictIterator, RealIterator))


@models(zip)
def _zip(space: ObjectSpace, /, *iterables: VariableTracker, strict: VariableTracker = FALSE) -> VariableTracker:
    return _wrapper(zip, _iterators(space, iterables), boolean(is_true(space, strict)))


@steps(zip)
def _step_zip(space: ObjectSpace, wrapper: ObjectVariable) -> Outcome:
    iterators, strict = _parts(space, wrapper)
    sources = items_of(space, iterators)
    if strict is not FALSE or not sources or not all(_is_plain(space, source) for source in sources):
        return space.tail_call(polyfills.next_of_zip, iterators, strict)
    items = []
    for source in sources:
        if (item := take(space, source)) is None:
            return EXHAUSTED
        items.append(item)
    return TupleVariable(items)


@models(enumerate)
def _enumerate(space: ObjectSpace, /, iterable: VariableTracker, start: Realised = _ZERO) -> VariableTracker:
    return _wrapper(enumerate, space.apply(iter, iterable), as_index(space, start))


@steps(enumerate)
def _step_enumerate(space: ObjectSpace, wrapper: ObjectVariable) -> Outcome:
    outcome = next_item(space, _parts(space, wrapper)[0], EXHAUSTED)
    if type(outcome) is Frame:
        return chain(space, outcome, polyfills.numbered, space.literal(advance_enumerate), wrapper)
    return EXHAUSTED if outcome is EXHAUSTED else TupleVariable([_count_on(space, wrapper), outcome])  # type: ignore[list-item]


@models(advance_enumerate)
def _count_on(space: WriteSpace, wrapper: ObjectVariable) -> VariableTracker:
    index = _parts(space, wrapper)[1]
    space.undo.store(wrapper.fields, "second", compute(space, operator.add, index, _ONE))
    space.record_mutation(wrapper, advance_enumerate)
    return index


@models(map)
def _map(
    space: CallSpace, function: VariableTracker, first: VariableTracker, *more: VariableTracker
) -> VariableTracker:
    return _wrapper(map, function, _iterators(space, (first, *more)))


@steps(map)
def _step_map(space: CallSpace, wrapper: ObjectVariable) -> Outcome:
    return space.tail_call(polyfills.next_of_map, *_parts(space, wrapper))


@models(filter)
def _filter(space: CallSpace, function: VariableTracker, iterable: VariableTracker) -> VariableTracker:
    return _wrapper(filter, function, space.apply(iter, iterable))


@steps(filter)
def _step_filter(space: CallSpace, wrapper: ObjectVariable) -> Outcome:
    return space.tail_call(polyfills.next_of_filter, *_parts(space, wrapper))


@models_each(any, all)
def _test_items(space: CallSpace, function: Any, iterable: VariableTracker) -> Outcome:
    return space.tail_call(polyfills.any_of if function is any else polyfills.all_of, iterable)


@models(sum)
def _sum(space: ObjectSpace, iterable: Realised, /, start: Realised = _ZERO) -> Outcome:
    items = plain_items(space, iterable)
    operands = [start, *map(space.realise, items or ())]
    if items is None or not all(isinstance(operand, SCALAR_VARIABLES) for operand in operands):
        return space.tail_call(polyfills.sum_of, iterable, start)
    if any(operand.cls.value is not int for operand in operands):
        return compute(space, sum_of_numbers, *operands)
    for operand in operands[1:]:
        start = compute(space, operator.add, start, operand)
    return start


@models_each(min, max)
def _extreme(
    space: ObjectSpace,
    function: Any,
    first: Realised,
    /,
    *more: Realised,
    key: VariableTracker = NONE,
    default: VariableTracker | None = None,
) -> Outcome:
    if more and default is not None:
        raise NotModelled
    items = [first, *more] if more else plain_items(space, first)
    if items and is_identical(space, key, NONE):
        items = [space.realise(item) for item in items]
        if all(isinstance(item, SCALAR_VARIABLES) for item in items):
            return items[0] if len(items) == 1 else compute(space, function, *items)
    if items == [] and default is None:
        return compute(space, function, ConstantVariable(""))
    beats, fallback = operator.lt if function is min else operator.gt, TupleVariable([default] if default else [])
    iterable = TupleVariable([first, *more]) if more else first
    return space.tail_call(polyfills.extreme, space.literal(function), space.literal(beats), iterable, key, fallback)
