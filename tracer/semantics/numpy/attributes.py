"""Models of the attributes of arrays and dtypes, and of `len`, iteration and formatting for arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from tracer.ir.guards.sources import Attribute
from tracer.semantics.builtins.text import render
from tracer.semantics.numpy.calls import call
from tracer.semantics.numpy.in_prologue import setting_of
from tracer.semantics.numpy.memory import NotEquivalent, tensor_of
from tracer.semantics.protocol.scalars import wrap
from tracer.semantics.registry import Realised, adapt, add_getter, models, models_each
from tracer.semantics.space import (
    NO_KEYWORDS,
    GraphSpace,
    NotModelled,
    ObjectSpace,
    Outcome,
    ReadSpace,
)
from tracer.support.arrays import NUMPY_DTYPES, SCALAR_TYPES
from tracer.variables import ConstantVariable, LazyVariable, NumpyNdarrayVariable, VariableTracker

# What each attribute is, in terms of the array's tensor. The lambdas are traced.
_METADATA = {
    "shape": lambda tensor: tuple(tensor.shape),
    "ndim": lambda tensor: tensor.dim(),
    "size": lambda tensor: math.prod(tensor.shape),
    "itemsize": lambda tensor: tensor.element_size(),
    "nbytes": lambda tensor: math.prod(tensor.shape) * tensor.element_size(),
}


def _read(space: ObjectSpace, name: str, array: NumpyNdarrayVariable) -> Outcome:
    if array.source is not None and "tensor" not in array.fields:
        value = getattr(array.value, name)
        if array.is_constant or array.is_scalar:
            return space.literal(value)
        return LazyVariable(Attribute(array.source, name), value)
    tensor = tensor_of(space, array)
    if name == "dtype":
        return space.literal(NUMPY_DTYPES[tensor.meta.dtype])
    return space.tail_call(_METADATA[name], tensor)


def _read_view(space: GraphSpace, descriptor: Any, array: NumpyNdarrayVariable) -> VariableTracker:
    name = descriptor.__name__
    return call(space, operator.attrgetter(name), f".{name}", [array], NO_KEYWORDS)


def _read_of_dtype(space: ReadSpace, name: str, dtype: Realised) -> VariableTracker:
    try:
        return wrap(space, getattr(setting_of(space, dtype), name))
    except NotEquivalent:
        raise NotModelled from None


for _cls in (np.ndarray, np.generic):
    for _name in (*_METADATA, "dtype"):
        add_getter(vars(_cls)[_name], adapt(_read, _name))
    for _name in ("T", "real", "imag"):
        add_getter(vars(_cls)[_name], adapt(_read_view, vars(_cls)[_name]))
for _name in ("kind", "itemsize", "name", "type"):
    add_getter(vars(np.dtype)[_name], adapt(_read_of_dtype, _name))


def _first_size(space: ObjectSpace, array: NumpyNdarrayVariable) -> VariableTracker:
    shape = space.realise(space.run_to_end(_read(space, "shape", array)))
    if space.apply(operator.truth, shape).value is False:
        raise NotModelled
    return space.apply(operator.getitem, shape, ConstantVariable(0))


models(np.ndarray.__len__)(_first_size)


def _rows(array: Any, count: int) -> Iterator[Any]:
    for index in range(count):
        yield array[index]


@models(np.ndarray.__iter__)
def _iterate(space: ObjectSpace, array: NumpyNdarrayVariable) -> Outcome:
    return space.tail_call(_rows, array, _first_size(space, array))


@models_each(*{cls.__format__ for cls in (np.ndarray, *SCALAR_TYPES)} - {float.__format__, complex.__format__})
def _format(space: ObjectSpace, method: Any, array: NumpyNdarrayVariable, spec: Realised) -> VariableTracker:
    return render(space, method, array, spec)
