"""Keys of a dict that hold a changing number, as in `losses[step]` or `masks[length, dtype]`.

The number's variable stands in the key, and guards only say which of the dict's other keys it equals.
"""

from __future__ import annotations

import operator
from typing import Any

from tracer.guards.predicates import Equal
from tracer.guards.sources import Computed, Literal
from tracer.semantics.scalars import compute, decide, scalar_source
from tracer.semantics.space import Space
from tracer.variables import ConstantVariable, DictVariable, InputScalar, VariableTracker
from tracer.variables.containers import Key

_NUMBERS = (int, float, bool)


def has_changing_keys(space: Space, mapping: VariableTracker) -> bool:
    return (has_changing_keys, mapping) in space.notes


def is_changing_number(variable: VariableTracker) -> bool:
    return isinstance(variable, InputScalar) and not variable.pinned and variable.kind in _NUMBERS


def equal_key(space: Space, mapping: DictVariable, key: Key) -> Key:
    """The key of the dict that equals this one, or else this one."""
    outline, numbers = _take_apart(key)
    changes = any(isinstance(number, InputScalar) for number in numbers)
    if not numbers or key in mapping.entries or not (changes or has_changing_keys(space, mapping)):
        return key
    if changes:
        space.notes[has_changing_keys, mapping] = True
    rivals = []
    for other in mapping.entries:
        other_outline, others = _take_apart(other)
        if other_outline == outline and (changes or any(isinstance(number, InputScalar) for number in others)):
            if [number.value for number in numbers] == [number.value for number in others]:
                for pair in zip(numbers, others, strict=True):
                    decide(space, compute(space, operator.eq, *pair))
                return other
            rivals += others
    if rivals:
        operands = Literal(len(numbers)), *map(scalar_source, (*numbers, *rivals))
        space.guards.add(Equal(Computed(differs_from_the_rest, operands), True))
    return key


def differs_from_the_rest(size: int, *numbers: Any) -> bool:
    """The numbers come in groups of this size."""
    return all(numbers[:size] != numbers[start : start + size] for start in range(size, len(numbers), size))


def _take_apart(key: Key) -> tuple[Any, list[VariableTracker]]:
    """The key with a blank for each number, and the numbers."""
    if type(key) is tuple:
        parts = [_take_apart(part) for part in key]
        return tuple(outline for outline, _ in parts), [number for _, numbers in parts for number in numbers]
    if isinstance(key, InputScalar):
        return InputScalar, [key]
    return (InputScalar, [ConstantVariable(key)]) if type(key) in _NUMBERS else (key, [])
