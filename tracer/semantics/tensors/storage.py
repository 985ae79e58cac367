"""Models of storages and `data_ptr`. Those of inputs are known ahead of the graph, and the rest once it has run."""

from __future__ import annotations

import operator
from typing import Any

import torch

from tracer.ir.guards.sources import Computed
from tracer.semantics.protocol.scalars import compute, defer
from tracer.semantics.registry import models, models_each
from tracer.semantics.space import ReadSpace, WriteSpace
from tracer.semantics.tensors.operators import TensorBase
from tracer.support.tensors import address_of, storage_of
from tracer.variables import (
    ConstantVariable,
    DataPointerVariable,
    LazyVariable,
    StorageVariable,
    TensorVariable,
    VariableTracker,
)

StorageBase: Any = torch._C.StorageBase


def _ask_input(space: ReadSpace, function: Any, variable: VariableTracker, volatile: bool = False) -> VariableTracker:
    assert variable.source is not None
    return space.realise(LazyVariable(Computed(function, (variable.source,)), function(variable.value), volatile))


@models(TensorBase.data_ptr)
def _address(space: WriteSpace, tensor: TensorVariable) -> VariableTracker:
    owner, meta = tensor.storage.owner, tensor.meta
    if owner is None or type(meta.offset) is not int or not all(type(size) is int and size for size in meta.shape):
        pointer = DataPointerVariable(tensor)
        space.side_effects.reference(pointer)  # Now, since the tensor may be given other memory later.
        return pointer
    # A view's offset is counted from the one that its owner had in this trace.
    start = owner.value.storage_offset() * owner.value.element_size()
    distance = ConstantVariable(meta.offset * meta.dtype.itemsize - start)
    return compute(space, operator.add, _ask_input(space, address_of, owner, volatile=True), distance)


@models(TensorBase.untyped_storage)
def _storage(space: WriteSpace, tensor: TensorVariable) -> VariableTracker:
    storage = tensor.storage
    if storage.owner is not None:
        return _ask_input(space, storage_of, storage.owner)
    if storage.variable is None:
        space.undo.assign(storage, "variable", StorageVariable(space.literal(torch.UntypedStorage), tensor=tensor))  # type: ignore[arg-type]
    return storage.variable  # type: ignore[return-value]


@models_each(StorageBase.data_ptr, StorageBase.nbytes, StorageBase.element_size)
def _ask_storage(space: WriteSpace, method: Any, storage: StorageVariable) -> VariableTracker:
    if storage.source is None:
        return defer(space, int, method, storage)
    return _ask_input(space, method, storage, volatile=method is StorageBase.data_ptr)
