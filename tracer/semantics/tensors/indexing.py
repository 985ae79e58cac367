"""Models of tensor indexing. Torch's own would specialise a symbolic integer, so such an index becomes a `select`."""

from __future__ import annotations

import operator
from typing import Any

import torch

from tracer.semantics.protocol.operators import is_true
from tracer.semantics.protocol.scalars import parts_of_slice
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.registry import Realised, models_each
from tracer.semantics.space import CallSpace, GraphSpace, ObjectSpace, ReadSpace
from tracer.semantics.tensors.operators import TensorBase, record_operator
from tracer.variables import (
    ConstantVariable,
    GraphScalar,
    InputScalar,
    SequenceVariable,
    SliceVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
)

_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8)
_MASKS = (torch.bool, torch.uint8)


@models_each(TensorBase.__getitem__, TensorBase.__setitem__)
def _index(space: GraphSpace, method: Any, tensor: Realised, index: Realised, *value: Realised) -> VariableTracker:
    items = [space.realise(item) for item in items_of(space, index)] if isinstance(index, TupleVariable) else [index]
    items = [_with_numbers(space, item) for item in items]
    if isinstance(tensor, TensorVariable) and any(map(_is_symbolic, items)):
        tensor, items = _select(space, tensor, items)
        if not items and not value:
            return tensor
        index = TupleVariable(items or [ConstantVariable(...)])
    else:
        index = TupleVariable(items) if isinstance(index, TupleVariable) else items[0]
    return record_operator(space, method, [tensor, index, *value])


def _with_numbers(space: CallSpace, item: VariableTracker) -> VariableTracker:
    """Replaces a 0-d integer tensor in an index by its number, as torch does, so that the result is a view."""
    if item.cls.value is slice:
        start, stop, step = (_with_numbers(space, part) for part in parts_of_slice(space, item))
        return SliceVariable.of(start, stop, step)
    if isinstance(item, TensorVariable) and not item.meta.shape and item.meta.dtype in _INTEGERS:
        return space.apply(TensorBase.item, item)
    return item


def _is_symbolic(item: VariableTracker) -> bool:
    return item.cls.value is int and (
        isinstance(item, GraphScalar) or (isinstance(item, InputScalar) and not item.is_specialised)
    )


def _select(
    space: ObjectSpace, tensor: TensorVariable, items: list[VariableTracker]
) -> tuple[Any, list[VariableTracker]]:
    """Applies the symbolic integers first, as torch does all integers. Gives the tensor and the remaining indices."""
    widths = [_dimensions_taken(space, item) for item in items]
    spare = len(tensor.meta.shape) - sum(widths)
    if spare < 0:
        return tensor, items
    dim, selected, others = 0, tensor, []
    for item, width in zip(items, widths, strict=True):
        if not _is_symbolic(item):
            dim += spare if item.cls.value is type(...) else width
            others.append(item)
            continue
        if isinstance(item, GraphScalar):
            _check_range(space, selected, dim, item)
        elif not all(is_true(space, bound) for bound in _bounds(space, selected, dim, item)):
            return tensor, items  # In torch 2.11, `select` doesn't check a symbolic index.
        selected = space.apply(TensorBase.select, selected, ConstantVariable(dim), item)  # type: ignore[assignment]
    return selected, others


def _check_range(space: CallSpace, tensor: TensorVariable, dim: int, index: GraphScalar) -> None:
    """Checks in the graph that the index is in range, since compiled code would read past the end."""
    for bound in _bounds(space, tensor, dim, index):
        space.apply(torch._check_index, bound)


def _bounds(space: CallSpace, tensor: TensorVariable, dim: int, index: VariableTracker) -> list[VariableTracker]:
    size = space.apply(TensorBase.size, tensor, ConstantVariable(dim))
    return [space.apply(operator.lt, index, size), space.apply(operator.ge, index, space.apply(operator.neg, size))]


def _dimensions_taken(space: ReadSpace, item: VariableTracker) -> int:
    if isinstance(item, TensorVariable):
        return len(item.meta.shape) if item.meta.dtype in _MASKS else 1
    depth = 0
    while isinstance(item, SequenceVariable) and (rows := items_of(space, item)):
        depth, item = depth + 1, space.realise(rows[0])
    if item.cls.value is bool:
        return depth
    return 0 if item.cls.value in (type(None), type(...)) else 1
