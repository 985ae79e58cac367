"""Keys of a dict that hold a changing number or string, as in `losses[step]` or `masks[length, dtype]`.

The key holds the scalar's variable in place of its value. Guards only say which of the dict's other keys it equals.
"""

from __future__ import annotations

import operator
from typing import Any

from tracer.ir.guards.predicates import Equal
from tracer.ir.guards.sources import Computed, Literal
from tracer.semantics.per_trace import PerTrace
from tracer.semantics.protocol.scalars import compute, decide, scalar_source
from tracer.semantics.space import ReadSpace
from tracer.support.builtin_types import differs_from_the_rest
from tracer.variables import ConstantVariable, DictVariable, InputScalar, VariableTracker
from tracer.variables.containers import Key

_SCALARS = (int, float, bool, str)
_WITH_CHANGING_KEYS = PerTrace[set[VariableTracker]](set)


def has_changing_keys(space: ReadSpace, mapping: VariableTracker) -> bool:
    return mapping in _WITH_CHANGING_KEYS.of(space)


def can_stay_symbolic(mapping: DictVariable, variable: VariableTracker) -> bool:
    """Whether a scalar can be a key without being specialised.

    A string can't in a loaded dict, whose strings must be constants since they may serve as keywords.
    """
    if not isinstance(variable, InputScalar) or variable.is_specialised:
        return False
    return variable.kind is not str or not mapping.loaded


def equal_key(space: ReadSpace, mapping: DictVariable, key: Key) -> Key:
    """The dict's own key that equals `key`, or else `key` itself. The answer is guarded."""
    outline, scalars = _split_key(key)
    changes = any(isinstance(scalar, InputScalar) for scalar in scalars)
    if not scalars or key in mapping.entries or not (changes or has_changing_keys(space, mapping)):
        return key
    if changes:
        _WITH_CHANGING_KEYS.of(space).add(mapping)
    unequal = []
    for other in mapping.entries:
        other_outline, others = _split_key(other)
        if other_outline == outline and (changes or any(isinstance(scalar, InputScalar) for scalar in others)):
            if [scalar.value for scalar in scalars] == [scalar.value for scalar in others]:
                for pair in zip(scalars, others, strict=True):
                    decide(space, compute(space, operator.eq, *pair))
                return other
            unequal += others
    if unequal:
        operands = Literal(len(scalars)), *map(scalar_source, (*scalars, *unequal))
        space.guards.add(Equal(Computed(differs_from_the_rest, operands), True))
    return key


def _split_key(key: Key) -> tuple[Any, list[VariableTracker]]:
    """Splits a key into its outline, which has a placeholder for each scalar, and a list of those scalars."""
    if type(key) is tuple:
        parts = [_split_key(part) for part in key]
        return tuple(outline for outline, _ in parts), [scalar for _, scalars in parts for scalar in scalars]
    if isinstance(key, InputScalar):
        return InputScalar, [key]
    return (InputScalar, [ConstantVariable(key)]) if type(key) in _SCALARS else (key, [])
