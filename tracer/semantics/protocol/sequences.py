"""Reads the items of lists, tuples and deques, and guards no more of one from outside than the read needs."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor

from tracer import reasons
from tracer.ir.guards.predicates import Equal, Length
from tracer.ir.guards.sources import Argument, Attribute, Computed, Element, Literal, Source
from tracer.ir.value_profile import GRADIENTS_COME_AND_GO
from tracer.reasons import GraphBreak
from tracer.semantics.space import ReadSpace
from tracer.support.objects import members_of
from tracer.variables import ConstantVariable, LazyVariable, SequenceVariable, TupleVariable, VariableTracker

LONG = 32
"""A length or a number of turns this large isn't specialised again once it has changed, as it has too many values."""
_MIN_PROFILED_LENGTH = 5
"""The value profile ignores the length of shorter tuples: there are too many, and they can't have many lengths."""


def base_of(sequence: SequenceVariable) -> Any:
    """The builtin that the sequence's class derives from: `tuple`, `list` or `deque`."""
    return tuple if isinstance(sequence, TupleVariable) else type(sequence.items)


def items_of(space: ReadSpace, sequence: SequenceVariable) -> Any:
    """The variable's own items, not a copy. A sequence from outside is loaded first, which guards its length."""
    if not sequence.loaded:
        source: Any = sequence.source
        base = base_of(sequence)
        values = members_of(sequence.value, base)
        if base is not tuple or len(values) >= _MIN_PROFILED_LENGTH:
            space.before_specialising("the length of {}", source, len(values))
        if space.may_break and _is_open_ended(space, source, values):
            raise GraphBreak(reasons.CHANGING_VALUE, value=f"the length of `{source.name}`")
        for index, _ in sequence.stores:
            space.before_specialising("the value of {}", index.source, index.value, has_changed=True)
        sequence.loaded = True
        space.guards.add(Length(source, len(values)))
        front, back = sequence.popped
        left = slice(front, len(values) - back)
        if base is deque:
            space.guards.add(Equal(Attribute(source, "maxlen"), limit := deque.maxlen.__get__(sequence.value)))
            source, appended = Computed(members_of, (source, Literal(deque))), list(sequence.items)
            deque.__init__(sequence.items, [*_lazy_items(source, values)[left], *appended], limit)
        elif _is_static_tuple_of_ints(space, sequence):
            space.guards.add(Equal(source, values))
            sequence.items[:0] = map(ConstantVariable, values)
        else:
            items = _lazy_items(source, values)
            for index, item in sequence.stores:
                space.guards.add(Equal(index.source, index.value))
                items[index.value] = item
            sequence.items[:0] = items[left]
    return sequence.items


def _is_open_ended(space: ReadSpace, source: Source, values: tuple[Any, ...]) -> bool:
    """Whether this is a list of tensors that is likely to have many lengths.

    Only arguments and local variables count. Lists further in, such as an optimizer's, differ between objects instead.
    """
    if type(source) is not Argument or len(values) < 2 or not issubclass(type(values[0]), Tensor):
        return False
    has_changed = len(values) >= LONG and space.profile.changes(source, "length", len(values))
    return has_changed or GRADIENTS_COME_AND_GO in space.profile.unstable_sites


def leaves_of(space: ReadSpace, variables: Iterable[VariableTracker]) -> Iterator[VariableTracker]:
    """The variables, realised, with the items of each sequence in its place."""
    for variable in map(space.realise, variables):
        yield from leaves_of(space, items_of(space, variable)) if isinstance(variable, SequenceVariable) else [variable]


def _lazy_items(source: Source, values: tuple[Any, ...]) -> list[VariableTracker]:
    return [LazyVariable(Element(source, Literal(index)), value) for index, value in enumerate(values)]


def _is_static_tuple_of_ints(space: ReadSpace, sequence: SequenceVariable) -> bool:
    """Whether this is a tuple of ints that have never changed between calls, so that one guard can cover them all.

    Kernel sizes, strides and the like are so many that this is worth having.
    """
    values: Any = sequence.value
    if type(values) is not tuple or space.dynamic or not all(type(value) is int for value in values):
        return False
    source: Any = sequence.source
    changes = [space.profile.changes(Element(source, Literal(index)), None, item) for index, item in enumerate(values)]
    return not any(changes)


def item_from_outside(
    space: ReadSpace, sequence: SequenceVariable, index: Source, position: int
) -> VariableTracker | None:
    """An item of an unchanged list or tuple, with no guard on its length. Gives None if there is no such item."""
    source = Element(sequence.source, index)  # type: ignore[arg-type]
    try:
        value = base_of(sequence).__getitem__(sequence.value, position)
    except IndexError:
        return None
    space.guards.presence(source, value)
    return LazyVariable(source, value)


def item_at_an_end(space: ReadSpace, sequence: SequenceVariable, index: int) -> VariableTracker | None:
    """An item of a list or deque that isn't loaded, or None. The only guard is that the sequence is long enough.

    The index counts from either end of what is left after the pops that traced code has made.
    """
    base, (front, back) = base_of(sequence), sequence.popped
    needed = front + back + (index + 1 if index >= 0 else -index)
    if base.__len__(sequence.value) < needed:
        return None
    outside: Any = sequence.source
    space.guards.add(Equal(Computed(operator.ge, (Computed(base.__len__, (outside,)), Literal(needed))), True))
    position = front + index if index >= 0 else index - back
    source = (
        Element(outside, Literal(position))
        if base is list
        else Computed(base.__getitem__, (outside, Literal(position)))
    )
    return LazyVariable(source, base.__getitem__(sequence.value, position))
