"""Pairs each array with a tensor that has the same memory."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
import torch

from tracer.ir.guards.predicates import Equal
from tracer.ir.guards.sources import Attribute, Computed
from tracer.recording.guard_log import source_of
from tracer.semantics.per_trace import once_per_trace
from tracer.semantics.space import GraphSpace, ReadSpace, WriteSpace
from tracer.support.arrays import SCALAR_TYPES, fits_a_tensor, tensor_of_read_only
from tracer.variables import NUMPY_TYPES, TRUE, NumpyNdarrayVariable, TensorVariable, boolean, fixed_class

NUMPY_TYPES.update({np.ndarray, *SCALAR_TYPES})


class NotEquivalent(Exception):
    """Raised where the graph or the prologue wouldn't give just what NumPy gives.

    The message is the cause in `reasons.NUMPY`, so it ends the sentence "... runs in NumPy itself, because".
    """


def new_array(tensor: TensorVariable, kind: type = np.ndarray, writeable: bool = True) -> NumpyNdarrayVariable:
    if kind is not np.ndarray:
        return NumpyNdarrayVariable(fixed_class(kind), tensor=tensor)
    return NumpyNdarrayVariable(fixed_class(kind), tensor=tensor, writeable=boolean(writeable))


def tensor_of(space: WriteSpace, array: NumpyNdarrayVariable) -> TensorVariable:
    """Gives an array's tensor. For an array that is known ahead, guards the dtype, shape, strides and writeability."""
    if "tensor" not in array.fields and array.take_view is not None:
        # The graph takes the view. As an input it would overlap its base, and a graph that writes there isn't compiled.
        with contextlib.suppress(NotEquivalent):
            for name, value in array.take_view().fields.items():
                space.undo.store(array.fields, name, value)
    if "tensor" not in array.fields:
        array.fields.update(tensor=_as_input(space, array), writeable=boolean(array.value.flags.writeable))
    tensor: Any = array.fields["tensor"]
    return tensor


def is_writeable(space: WriteSpace, array: NumpyNdarrayVariable) -> bool:
    tensor_of(space, array)
    return array.fields.get("writeable") is TRUE


def _as_input(space: ReadSpace, array: NumpyNdarrayVariable) -> Any:
    source, value = source_of(array), array.value
    if not fits_a_tensor(value):
        space.guards.guarded_call(fits_a_tensor, array)
        raise NotEquivalent(f"no tensor can have the dtype {value.dtype} with the strides {value.strides}")
    space.guards.add(Equal(Attribute(Attribute(source, "flags"), "writeable"), value.flags.writeable))
    convert = torch.from_numpy if value.flags.writeable else tensor_of_read_only
    return space.variable_builder.build(Computed(convert, (source,)), convert(value))


def is_untouched(space: GraphSpace, array: NumpyNdarrayVariable) -> bool:
    """Whether an array that is known ahead still holds what it held before the graph."""
    written = tuple(space.rollback.written)
    return array.is_scalar or not written or space.aliasing.guard_apart(_memory_of(space, array), written)


@once_per_trace
def _memory_of(space: ReadSpace, array: NumpyNdarrayVariable) -> TensorVariable:
    return _as_input(space, array)
