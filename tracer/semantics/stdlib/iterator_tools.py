"""Models of `itertools`. A new iterator has the real class, and takes its items from a generator in `recipes.py`.

No real iterator can be made in the middle of its run. One that escapes is an instance of a subclass of the same
name, which goes on with that generator.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import Any

from tracer.ir.guards.sources import Computed, Element, Literal
from tracer.semantics.protocol.iteration import all_items, next_item, steps
from tracer.semantics.protocol.operators import index_of, is_true
from tracer.semantics.protocol.scalars import SCALAR_VARIABLES, compute
from tracer.semantics.registry import Realised, models, models_each
from tracer.semantics.space import CallSpace, NotModelled, ObjectSpace, Outcome, ReadSpace, WriteSpace
from tracer.semantics.stdlib import itertools_polyfills
from tracer.support.iterators import (
    BATCHED,
    ENDLESS,
    IDLE_ARGUMENTS,
    SELECTIONS,
    TAKE_A_FUNCTION,
    continue_with,
    make_repeat,
    state_of_count,
    state_of_repeat,
)
from tracer.variables import (
    EXHAUSTED,
    FALSE,
    NONE,
    ConstantVariable,
    LazyVariable,
    ListVariable,
    NativeObjectVariable,
    ObjectVariable,
    TupleVariable,
    VariableTracker,
    boolean,
    fixed_class,
)

_ZERO, _ONE = ConstantVariable(0), ConstantVariable(1)
_MAX_SELECTIONS = 100_000


def _new(base: Any, items: VariableTracker) -> VariableTracker:
    return NativeObjectVariable(fixed_class(base), continue_with, base=fixed_class(base), items=items)


def _from_recipe(space: CallSpace, base: Any, *args: VariableTracker) -> VariableTracker:
    return _new(base, space.apply(getattr(itertools_polyfills, base.__name__), *args))


@steps(*IDLE_ARGUMENTS)
def _step(space: ObjectSpace, iterator: ObjectVariable) -> Outcome:
    if (items := iterator.fields.get("items")) is None:
        raise NotModelled  # The iterator was made natively.
    return next_item(space, items)


def _call_real(base: Any, *args: Any, **kwargs: Any) -> Any:
    """Calls the real class. Bad arguments raise NotModelled, so that the native call gives CPython's own message."""
    try:
        return base(*args, **kwargs)
    except (TypeError, ValueError, OverflowError):
        raise NotModelled from None


def _index_or_none(space: ObjectSpace, value: VariableTracker) -> int | None:
    if value is not NONE and not hasattr(value.cls.value, "__index__"):
        raise NotModelled
    return None if value is NONE else index_of(space, value)


@models(itertools.chain)
def _chain(space: CallSpace, *iterables: VariableTracker) -> VariableTracker:
    return _from_recipe(space, itertools.chain, TupleVariable(iterables))


@models(vars(itertools.chain)["from_iterable"])
def _flatten(space: CallSpace, cls: Realised, iterables: VariableTracker) -> VariableTracker:
    if cls.value is not itertools.chain:
        raise NotModelled
    return _from_recipe(space, itertools.chain, space.apply(iter, iterables))


@models_each(itertools.cycle, itertools.pairwise)
def _over_one(space: CallSpace, base: Any, iterable: VariableTracker) -> VariableTracker:
    return _from_recipe(space, base, space.apply(iter, iterable))


@models_each(*TAKE_A_FUNCTION)
def _with_function(
    space: CallSpace, base: Any, function: VariableTracker, iterable: VariableTracker
) -> VariableTracker:
    return _from_recipe(space, base, function, space.apply(iter, iterable))


@models(itertools.islice)
def _islice(space: ObjectSpace, iterable: VariableTracker, *bounds: Realised) -> VariableTracker:
    numbers = [_index_or_none(space, bound) for bound in bounds]
    _call_real(itertools.islice, (), *numbers)
    part = slice(*numbers)
    parts = map(space.literal, (part.start or 0, part.stop, part.step or 1))
    return _from_recipe(space, itertools.islice, space.apply(iter, iterable), *parts)


@models(itertools.accumulate)
def _accumulate(
    space: CallSpace, /, iterable: VariableTracker, func: VariableTracker = NONE, *, initial: VariableTracker = NONE
) -> VariableTracker:
    return _from_recipe(space, itertools.accumulate, space.apply(iter, iterable), func, initial)


@models(itertools.compress)
def _compress(space: CallSpace, /, data: VariableTracker, selectors: VariableTracker) -> VariableTracker:
    return _from_recipe(space, itertools.compress, space.apply(iter, data), space.apply(iter, selectors))


@models(itertools.groupby)
def _groupby(space: CallSpace, /, iterable: VariableTracker, key: VariableTracker = NONE) -> VariableTracker:
    return _from_recipe(space, itertools.groupby, space.apply(iter, iterable), key)


@models(itertools.zip_longest)
def _zip_longest(
    space: CallSpace, /, *iterables: VariableTracker, fillvalue: VariableTracker = NONE
) -> VariableTracker:
    iterators = ListVariable([space.apply(iter, iterable) for iterable in iterables])
    return _from_recipe(space, itertools.zip_longest, iterators, fillvalue)


@models_each(*BATCHED)
def _batched(
    space: ObjectSpace, base: Any, /, iterable: VariableTracker, n: int, **options: Realised
) -> VariableTracker:
    _call_real(base, (), n, **dict.fromkeys(options, False))
    strict = boolean(is_true(space, options.get("strict", FALSE)))
    return _from_recipe(space, base, space.apply(iter, iterable), ConstantVariable(n), strict)


@models(itertools.tee)
def _tee(space: CallSpace, iterable: VariableTracker, count: int = 2) -> VariableTracker:
    if count < 1:
        raise NotModelled
    iterator, link = space.apply(iter, iterable), ListVariable([])
    return TupleVariable([space.apply(itertools_polyfills.tee, iterator, link) for _ in range(count)])


# `product` and the other combinatoric iterators only choose among items that they have read in full, so the real
# classes can work on the variables.


def _selected(space: CallSpace, base: Any, selections: Iterator[Any]) -> VariableTracker:
    listed = [TupleVariable(selection) for selection in itertools.islice(selections, _MAX_SELECTIONS)]
    if len(listed) == _MAX_SELECTIONS:
        raise NotModelled
    return _new(base, space.apply(iter, TupleVariable(listed)))


@models(itertools.product)
def _product(space: ObjectSpace, /, *iterables: VariableTracker, repeat: int = 1) -> VariableTracker:
    pools = [all_items(space, iterable) for iterable in iterables if repeat]
    return _selected(space, itertools.product, _call_real(itertools.product, *pools, repeat=repeat))


@models_each(*SELECTIONS)
def _select(space: ObjectSpace, base: Any, /, iterable: VariableTracker, r: Realised = NONE) -> VariableTracker:
    return _selected(space, base, _call_real(base, all_items(space, iterable), _index_or_none(space, r)))


# A `count` or a `repeat` has so little state that one from outside can be read, and a real one reconstructed.


def _parts(space: ReadSpace, iterator: Any, read_state: Any, *names: str) -> list[VariableTracker]:
    if not iterator.fields:
        try:
            values = read_state(iterator.value)
        except (ValueError, SyntaxError):
            raise NotModelled from None
        state = Computed(read_state, (iterator.source,))
        for index, name in enumerate(names):
            moves = name in ("next", "left")
            iterator.fields[name] = LazyVariable(Element(state, Literal(index)), values[index], volatile=moves)
    return [iterator.fields[name] for name in names]


@models(itertools.count)
def _count(space: ReadSpace, /, start: Realised = _ZERO, step: Realised = _ONE) -> VariableTracker:
    if not all(isinstance(each, SCALAR_VARIABLES) and each.cls.value in (int, float) for each in (start, step)):
        raise NotModelled
    return NativeObjectVariable(fixed_class(itertools.count), itertools.count, next=start, step=step)


@steps(itertools.count)
def _step_count(space: WriteSpace, counter: ObjectVariable) -> VariableTracker:
    number, step = map(space.realise, _parts(space, counter, state_of_count, "next", "step"))
    space.undo.store(counter.fields, "next", compute(space, operator.add, number, step))
    space.record_mutation(counter, next)
    return number


@models(itertools.repeat)
def _repeat(space: ObjectSpace, /, object: VariableTracker, times: Realised | None = None) -> VariableTracker:
    left = ENDLESS if times is None else max(index_of(space, times), 0)
    return NativeObjectVariable(fixed_class(itertools.repeat), make_repeat, item=object, left=ConstantVariable(left))


@steps(itertools.repeat)
def _step_repeat(space: ObjectSpace, repeater: ObjectVariable) -> VariableTracker:
    item, left = _parts(space, repeater, state_of_repeat, "item", "left")
    left = space.realise(left)
    if not is_true(space, left):
        return EXHAUSTED
    if is_true(space, compute(space, operator.gt, left, _ZERO)):
        space.undo.store(repeater.fields, "left", compute(space, operator.sub, left, _ONE))
        space.record_mutation(repeater, next)
    return item
