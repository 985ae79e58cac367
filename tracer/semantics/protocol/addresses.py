"""Traces `id`. Its result mostly serves as a key that stands for the object, which needs no guard on the address."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tracer.ir.guards.sources import Computed
from tracer.recording.guard_log import source_of
from tracer.semantics.per_trace import PerTrace
from tracer.semantics.protocol.operators import is_identical
from tracer.semantics.protocol.scalars import defer
from tracer.semantics.space import ReadSpace, WriteSpace
from tracer.variables import ConstantVariable, InputScalar, TupleVariable, VariableTracker
from tracer.variables.containers import Key

_LOWEST_ADDRESS = 1 << 16
_TARGETS = PerTrace[dict[VariableTracker, VariableTracker]](dict)
"""For each result of `id`, the object that it was taken of."""


@dataclass(frozen=True)
class Address:
    """The key that `id(target)` is in a dict or set that traced code has made."""

    target: VariableTracker


def address_of(space: WriteSpace, target: VariableTracker) -> VariableTracker:
    """The model of `id`. The prologue works out the address, or the epilogue does for an object that is new."""
    realised = space.realise(target)
    target = target if _is_guarded_by_value(realised) else realised
    address: VariableTracker
    if target.source is None and type(target) is not ConstantVariable:
        address = defer(space, int, id, target)
    else:
        address = InputScalar(Computed(id, (source_of(target),)), id(target.value))
    _TARGETS.of(space)[address] = target
    return address


def _is_guarded_by_value(realised: VariableTracker) -> bool:
    """Whether the object is guarded by equality, so that two variables may stand for the same object."""
    return isinstance(realised, (ConstantVariable, InputScalar, TupleVariable))


def address_key(space: ReadSpace, keys: Iterable[Key], number: VariableTracker) -> Address | None:
    """The key for a result of `id`. Gives None for other numbers, and if `keys` may hold addresses as plain ints."""
    target = _TARGETS.of(space).get(number)
    if target is None or any(map(may_be_address, keys)):
        return None
    realised = space.realise(target)
    if not _is_guarded_by_value(realised):
        space.guards.require_distinct(realised)
        return Address(realised)
    candidates = (key for key in keys if type(key) is Address and space.realise(key.target).cls is realised.cls)
    return next((key for key in candidates if is_identical(space, key.target, target)), Address(target))


def may_be_address(key: Key) -> bool:
    number = key.value if isinstance(key, InputScalar) else key
    return type(number) is int and number >= _LOWEST_ADDRESS
