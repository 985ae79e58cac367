"""Models of `id` and `hash`. Both may differ from one process to the next, so they are worked out on every call."""

from __future__ import annotations

from typing import Any

from tracer.ir.guards.sources import Computed
from tracer.recording.guard_log import source_of
from tracer.semantics.protocol.addresses import address_of
from tracer.semantics.protocol.keys import keys_of_set
from tracer.semantics.protocol.operators import special
from tracer.semantics.protocol.scalars import SCALAR_VARIABLES, compute, defer
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.registry import Realised, models, models_each
from tracer.semantics.space import CallSpace, NotModelled, ObjectSpace, Outcome, WriteSpace
from tracer.support.builtin_types import as_hash, hash_of_parts
from tracer.variables import BoxedVariable, ConstantVariable, InputScalar, SetVariable, TupleVariable, VariableTracker

models(id)(address_of)


@models(hash)
def _hash(space: ObjectSpace, value: Realised) -> Outcome:
    if type(value) is ConstantVariable and type(value.value) not in (int, bool):
        return InputScalar(Computed(hash, (source_of(value),)), hash(value.value))
    if isinstance(value, SCALAR_VARIABLES):
        return compute(space, hash, value)
    result = space.realise(space.run_to_end(special(space, hash, "__hash__", value)))
    if result.cls.value is not int:
        raise NotModelled
    return compute(space, as_hash, result)


@models(object.__hash__)
def _hash_by_identity(space: WriteSpace, value: Realised) -> VariableTracker:
    if value.source is None:
        return defer(space, int, object.__hash__, value)
    return InputScalar(Computed(object.__hash__, (value.source,)), object.__hash__(value.value))


@models(int.__hash__, float.__hash__, str.__hash__)
def _hash_content(space: ObjectSpace, value: Realised) -> Outcome:
    return _hash(space, ConstantVariable(value.content) if isinstance(value, BoxedVariable) else value)


@models_each(tuple.__hash__, frozenset.__hash__)
def _hash_container(space: CallSpace, method: Any, container: TupleVariable | SetVariable) -> VariableTracker:
    if isinstance(container, SetVariable):
        parts = [container.members[key] for key in keys_of_set(space, container)]
    else:
        parts = items_of(space, container)
    hashes = [space.realise(space.apply(hash, part)) for part in parts]
    return compute(space, hash_of_parts, ConstantVariable(method.__objclass__), *hashes)
