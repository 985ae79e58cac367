"""Handles operators that may fail at run time, such as on an index that is out of bounds.

The graph goes on past one only if plain Python could take over from the graph's start (`recording/rollback.py`).
"""

from __future__ import annotations

from typing import Any

from tracer import reasons
from tracer.ir.fake_tensors import symint_of
from tracer.ir.guards.predicates import Equal
from tracer.ir.guards.sources import Computed, Literal
from tracer.ir.tensor_meta import TensorMeta
from tracer.reasons import GraphBreak
from tracer.recording.operator_effects import Bounds, OperatorEffects, Update
from tracer.semantics.space import GraphSpace
from tracer.semantics.tensors.known_values import tensor_known_ahead
from tracer.support.small_tensors import indices_are_within
from tracer.variables import TensorVariable


def before_operator(space: GraphSpace, name: str, effects: OperatorEffects, tensors: list[TensorVariable]) -> bool:
    """Tells whether the operator may fail in the graph. Its own writes have not been noted yet."""
    for update in effects.updates:
        if tensors[update.target.position].storage is tensors[update.source.position].storage and _overlap(
            space, update
        ):
            raise GraphBreak(reasons.TENSOR_STATE, action=f"`{name}` reads memory that it writes")
    if not effects.facts.may_fail:
        return False
    if effects.bounds is not None:
        if any(tensor.meta.device.type == "cuda" for tensor in tensors):
            return False  # A bad index is an assertion on the device, after which no program goes on.
        if space.rollback.is_worth_a_guard and _guard_indices(space, effects.bounds, tensors):
            return False
    space.before_possible_failure(name, is_custom=effects.facts.is_custom)
    return True


def _guard_indices(space: GraphSpace, all_bounds: tuple[Bounds, ...], tensors: list[TensorVariable]) -> bool:
    """Tells whether the indices are known ahead and in bounds, and guards that: it costs less than saving tensors."""
    for position, *bounds, ignored in all_bounds:
        found = tensor_known_ahead(space, tensors[position])
        if found is None or not all(map(space.sizes.is_known_ahead, bounds)):
            return False
        numbers: list[Any] = [Literal(each) if type(each) is int else space.sizes.scalar_of(each) for each in bounds]
        sources = [each if type(each) is Literal else each.source for each in numbers]
        fits = indices_are_within(found[1], numbers[0].value, numbers[1].value, ignored)
        space.guards.add(Equal(Computed(indices_are_within, (found[0], *sources, Literal(ignored))), fits))
        if not fits:
            return False
    return True


def _overlap(space: GraphSpace, update: Update) -> bool:
    """Whether eager mode refuses the update as overlapping. It checks only tensors that fill memory without gaps."""
    target, source = update.target.meta, update.source.meta
    if (target.shape, target.stride, target.offset) == (source.shape, source.stride, source.offset):
        return not update.is_elementwise
    if not all(map(space.sizes.is_known_ahead, (*target.shape, *source.shape, target.offset, source.offset))):
        return True
    spans = [dense_span(space, meta) for meta in (target, source)]
    if spans[0] is None or spans[1] is None:
        return False
    (start, end), (other_start, other_end) = spans[0], spans[1]
    return bool(start < other_end) and bool(other_start < end)


def dense_span(space: GraphSpace, meta: TensorMeta) -> tuple[Any, Any] | None:
    """Gives the start and end, in bytes, of the memory that a tensor fills, or None if the tensor isn't dense.

    Symbolic sizes are guarded as far as the answer depends on them.
    """
    extents = sorted(zip(meta.stride, meta.shape, strict=True), key=lambda pair: space.sizes.hint(pair[0]))
    length: Any = 1
    for stride, size in extents:
        if size != 1:
            if not space.sizes.are_equal((stride,), (length,)):
                return None
            length = length * size
    bounds = (space.sizes.simplify(each * meta.dtype.itemsize) for each in (meta.offset, meta.offset + length))
    start, end = (each if type(each) is int else symint_of(each, space.sizes.env) for each in bounds)
    return start, end


def is_contiguous(meta: TensorMeta) -> bool:
    """Whether a tensor is contiguous whatever values its symbolic sizes have."""
    length: Any = 1
    for stride, size in zip(reversed(meta.stride), reversed(meta.shape), strict=True):
        if size != 1 and stride != length:
            return False
        length = length * size
    return True
