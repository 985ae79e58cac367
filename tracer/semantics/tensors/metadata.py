"""Models of a tensor's attributes, such as `shape`, `dtype` and `T`, of its size methods, and of `torch.Size`."""

from __future__ import annotations

import math
import operator
from typing import Any

import torch

from tracer import reasons
from tracer.reasons import GraphBreak
from tracer.semantics.builtins.text import render
from tracer.semantics.protocol.iteration import all_items
from tracer.semantics.protocol.operators import as_index
from tracer.semantics.protocol.scalars import constant_of
from tracer.semantics.protocol.values import call_in_guards
from tracer.semantics.registry import Realised, adapt, add_getter, models
from tracer.semantics.space import CallSpace, GraphSpace, NotModelled, ObjectSpace, Outcome, ReadSpace
from tracer.semantics.tensors.calls import Operator, function_operator, guard_offset, record
from tracer.semantics.tensors.operators import TensorBase
from tracer.semantics.tensors.symbolic_scalars import size_variable
from tracer.variables import (
    NONE,
    ClassVariable,
    ConstantVariable,
    ObjectVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
    boolean,
    fixed_class,
)

ATTRIBUTES = vars(TensorBase)
_FROM_METADATA = (
    *("layout", "itemsize", "is_cpu", "is_cuda", "is_meta", "is_mps", "is_xpu", "is_xla", "is_mtia"),
    *("is_sparse", "is_sparse_csr", "is_mkldnn", "is_quantized", "is_nested"),
)
_VIEWS = ("T", "H", "mT", "mH", "real", "imag")
_STORAGE_OFFSET = Operator("storage_offset", TensorBase.storage_offset, "storage_offset", is_query=True)
_DATA = function_operator(torch._C._autograd._get_data_attr, "data")  # type: ignore[attr-defined]


def size_of_dimension(space: GraphSpace, tensor: TensorVariable, dim: int) -> VariableTracker:
    size = tensor.meta.shape[dim]
    if type(size) is int:
        return ConstantVariable(size)
    return size_variable(space, size, lambda symbol: space.graph.call("size", (tensor.node, dim), value=symbol))


def _shape(space: GraphSpace, tensor: TensorVariable) -> VariableTracker:
    sizes = [size_of_dimension(space, tensor, dim) for dim in range(len(tensor.meta.shape))]
    return TupleVariable(sizes, fixed_class(torch.Size))


@models(TensorBase.size)
def _size(space: GraphSpace, tensor: TensorVariable, /, dim: Realised = NONE) -> VariableTracker:
    if dim is NONE:
        return _shape(space, tensor)
    index = constant_of(space, dim)
    if type(index) is not int or not -len(tensor.meta.shape) <= index < len(tensor.meta.shape):
        raise NotModelled
    return size_of_dimension(space, tensor, index)


@models(TensorBase.dim, TensorBase.ndimension)
def _rank(space: ReadSpace, tensor: TensorVariable) -> VariableTracker:
    return ConstantVariable(len(tensor.meta.shape))


def _bytes(space: CallSpace, tensor: TensorVariable) -> VariableTracker:
    return space.apply(
        operator.mul, space.apply(TensorBase.numel, tensor), ConstantVariable(tensor.meta.dtype.itemsize)
    )


def _data(space: GraphSpace, tensor: TensorVariable) -> VariableTracker:
    space.undo.assign(tensor.storage, "version", None)
    return record(space, _DATA, [tensor])


_DIRECT: dict[str, Any] = {
    "shape": _shape,
    "ndim": _rank,
    "dtype": lambda space, tensor: ConstantVariable(tensor.meta.dtype),
    "device": lambda space, tensor: ConstantVariable(tensor.meta.device),
    "requires_grad": lambda space, tensor: boolean(tensor.meta.requires_grad),
    "data": _data,
    "nbytes": _bytes,
}


def _attribute(space: GraphSpace, name: str, tensor: ObjectVariable) -> VariableTracker:
    if not isinstance(tensor, TensorVariable):
        if name in (*_VIEWS, "data"):
            raise GraphBreak(reasons.UNSUPPORTED_TENSOR, kind="sparse, nested or other unusual")
        return _of_unusual_tensor(space, name, tensor)
    if name in _DIRECT:
        return _DIRECT[name](space, tensor)
    return record(space, Operator(name, getattr, getattr, name in _FROM_METADATA), [tensor, ConstantVariable(name)])


def _of_unusual_tensor(space: ReadSpace, name: str, tensor: ObjectVariable) -> VariableTracker:
    if tensor.cls.value not in (torch.Tensor, torch.nn.Parameter):
        raise GraphBreak(reasons.UNSUPPORTED_TENSOR, kind="wrapper")
    return call_in_guards(space, getattr, tensor, ConstantVariable(name))


for _name in (*_DIRECT, *_FROM_METADATA, *_VIEWS):
    add_getter(ATTRIBUTES[_name], adapt(_attribute, _name))


@models(TensorBase.storage_offset)
def _storage_offset(space: GraphSpace, tensor: TensorVariable) -> VariableTracker:
    guard_offset(space, tensor)
    return record(space, _STORAGE_OFFSET, [tensor])


@models(torch.Tensor.__repr__)
def _represent(space: ObjectSpace, tensor: TensorVariable) -> VariableTracker:
    return render(space, torch.Tensor.__repr__, tensor)


@models(torch.Size)
def _new_size(space: ObjectSpace, sizes: VariableTracker | None = None) -> VariableTracker:
    items = [] if sizes is None else all_items(space, sizes)
    return TupleVariable([as_index(space, space.realise(item)) for item in items], fixed_class(torch.Size))


@models(torch.Size.numel)
def _count_elements(space: CallSpace, size: TupleVariable) -> Outcome:
    return space.tail_call(math.prod, size)


@models(type(torch.FloatTensor).__instancecheck__)
def _has_legacy_type(space: CallSpace, cls: ClassVariable, tensor: Realised) -> VariableTracker:
    space.guards.identity(cls.source, cls.value, cls.value)
    if not issubclass(tensor.cls.value, torch.Tensor):
        return boolean(False)
    name = constant_of(space, space.apply(TensorBase.type, tensor))
    return boolean(name == f"{cls.value.__module__}.{cls.value.__name__}")
