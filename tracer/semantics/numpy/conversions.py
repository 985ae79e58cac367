"""Models conversions between arrays and tensors, and NumPy's values as arguments of torch's and Python's functions."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tracer import reasons
from tracer.ir.modes import GRAD
from tracer.reasons import GraphBreak
from tracer.semantics.numpy.in_graph import number_of
from tracer.semantics.numpy.in_prologue import parts_of
from tracer.semantics.numpy.memory import NotEquivalent, is_writeable, new_array, tensor_of
from tracer.semantics.registry import models
from tracer.semantics.space import (
    CallSpace,
    GraphSpace,
    Model,
    NotModelled,
    ObjectSpace,
    Outcome,
)
from tracer.semantics.tensors.operators import TensorBase, operator_of
from tracer.support.arrays import NUMPY_DTYPES, TORCH_DTYPES
from tracer.support.tensors import PLAIN_TENSORS
from tracer.variables import (
    NONE,
    ConstantVariable,
    ListVariable,
    NumpyNdarrayVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
)

_DATA = ConstantVariable("data")
_INDEXING = (TensorBase.__getitem__, TensorBase.__setitem__)
_INFERS_DTYPE = (torch.tensor, torch.as_tensor, torch.asarray)
_LEGACY = (TensorBase.__new__, *torch._tensor_classes)


def _alias(space: CallSpace, tensor: VariableTracker) -> Any:
    """Gives another tensor on the same memory. As with an array, a write through it is hidden from autograd."""
    return space.apply(getattr, tensor, _DATA)


@models(TensorBase.numpy)
def _to_array(space: GraphSpace, tensor: TensorVariable, *, force: bool = False) -> VariableTracker:
    meta = tensor.meta
    is_plain = tensor.cls.value in PLAIN_TENSORS and meta.dtype in NUMPY_DTYPES and not (meta.is_conj or meta.is_neg)
    needs_force = meta.device.type != "cpu" or (meta.requires_grad and space.modes.read(GRAD))
    if not is_plain or (needs_force and not force) or meta.device.type == "meta":
        raise NotModelled
    alias = _alias(space, tensor)
    if meta.device.type != "cpu":
        alias = space.apply(TensorBase.cpu, alias)
    return new_array(alias)


@models(torch.from_numpy)
def _from_array(space: ObjectSpace, array: NumpyNdarrayVariable) -> VariableTracker:
    if array.is_scalar:
        raise NotModelled
    try:
        if not is_writeable(space, array):
            raise NotEquivalent("torch warns of an array that is read-only")
    except NotEquivalent as cause:
        raise GraphBreak(reasons.NUMPY, function="torch.from_numpy", cause=cause) from None
    return _alias(space, tensor_of(space, array))


class _Translation:
    """Replaces the NumPy scalars and arrays among a call's arguments by Python numbers and tensors."""

    def __init__(self, space: GraphSpace, scalars: Any) -> None:
        self._space, self._scalars = space, scalars
        self.found: list[NumpyNdarrayVariable] = []

    def __call__(self, variable: VariableTracker, takes_arrays: bool = False) -> VariableTracker:
        space = self._space
        variable = space.realise(variable)
        if isinstance(variable, NumpyNdarrayVariable):
            if not (issubclass(variable.cls.value, self._scalars) if variable.is_scalar else takes_arrays):
                raise NotModelled
            self.found.append(variable)
            return number_of(space, variable) if variable.is_scalar else _from_array(space, variable)
        if (group := parts_of(space, variable)) is None:
            return variable
        kind, count = group[0], len(self.found)
        items = [self(item, takes_arrays and kind is tuple) for item in group[1]]
        if len(self.found) == count:
            return variable
        return space.apply(slice, *items) if kind is slice else (ListVariable, TupleVariable)[kind is tuple](items)


def accept_numpy_values(function: Any, model: Model) -> Model:
    """Wraps the model of a torch operator, or of a method that `np.float64` inherits, to accept NumPy's values."""
    if function in _INFERS_DTYPE or function in _LEGACY or function is TensorBase.new_tensor:
        retry = _make_tensor
    elif operator_of(function) is not None or getattr(function, "__objclass__", None) is float:
        retry = _call_with_numbers
    else:
        return model

    def trying(space: GraphSpace, args: Sequence[VariableTracker], kwargs: Mapping[str, VariableTracker]) -> Outcome:
        try:
            return model(space, args, kwargs)
        except NotModelled:
            return retry(space, function, model, args, kwargs)

    return trying


def _call_with_numbers(
    space: GraphSpace,
    function: Any,
    model: Model,
    args: Sequence[VariableTracker],
    kwargs: Mapping[str, VariableTracker],
) -> Outcome:
    # Torch takes a NumPy bool for a float, and won't assign a float of another width.
    translate = _Translation(space, (np.integer, np.float64 if function in _INDEXING else np.floating))
    args = [translate(arg, function in _INDEXING and index == 1) for index, arg in enumerate(args)]
    kwargs = {name: translate(value) for name, value in kwargs.items()}
    if not translate.found:
        raise NotModelled
    return model(space, args, kwargs)


def _make_tensor(
    space: GraphSpace,
    function: Any,
    model: Model,
    args: Sequence[VariableTracker],
    kwargs: Mapping[str, VariableTracker],
) -> Outcome:
    data = space.realise(args[-1]) if args else NONE
    if isinstance(data, NumpyNdarrayVariable) and not data.is_scalar:
        return _tensor_of_array(space, function, model, args, kwargs)
    translate = _Translation(space, (np.integer, np.floating, np.bool_))
    numbers = translate(data)
    if not translate.found or function is torch.asarray:
        raise NotModelled
    if function in _INFERS_DTYPE and space.realise(kwargs.get("dtype", NONE)) is NONE:
        kwargs = {**kwargs, "dtype": ConstantVariable(_inferred_dtype(space, data))}
    return model(space, [*args[:-1], numbers], kwargs)


def _tensor_of_array(
    space: GraphSpace,
    function: Any,
    model: Model,
    args: Sequence[VariableTracker],
    kwargs: Mapping[str, VariableTracker],
) -> Outcome:
    tensor = _from_array(space, space.realise(args[-1]))  # type: ignore[arg-type]
    if function in _LEGACY:
        # A legacy constructor shares the array's memory if the dtype is right.
        like: Any = space.run_to_end(model(space, [*args[:-1], ConstantVariable(0)], kwargs))
        return space.apply(TensorBase.to, tensor, like)
    if function is torch.as_tensor or function is torch.asarray:
        return model(space, [tensor], kwargs)
    # The real function would warn of copying a tensor.
    options = {name: value for name, value in kwargs.items() if space.realise(value) is not NONE}
    if options.keys() - {"dtype", "device"}:
        raise NotModelled
    if function is TensorBase.new_tensor:
        meta = space.realise(args[0]).meta  # type: ignore[attr-defined]
        options = {"dtype": ConstantVariable(meta.dtype), "device": ConstantVariable(meta.device)} | options
    return space.apply(torch.clone, space.apply(torch.as_tensor, tensor, **options))


def _inferred_dtype(space: GraphSpace, data: VariableTracker) -> torch.dtype:
    """Gives the dtype that `torch.tensor` infers. A NumPy scalar has its own, and a Python float has the default."""
    data = space.realise(data)
    if (group := parts_of(space, data)) is not None and group[1]:
        return functools.reduce(torch.promote_types, (_inferred_dtype(space, item) for item in group[1]))
    kind = data.cls.value
    if kind is float:
        return space.modes.at_entry.default_dtype
    if not issubclass(kind, (np.generic, int)) or np.dtype(kind) not in TORCH_DTYPES:
        raise NotModelled
    return TORCH_DTYPES[np.dtype(kind)]
