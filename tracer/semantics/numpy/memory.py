"""Pairs each array with a tensor that has the same memory."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
import torch

from tracer.ir.aliasing import share_memory
from tracer.ir.guards.predicates import Equal, Unshared
from tracer.ir.guards.sources import Attribute, Computed
from tracer.recording.guard_log import source_of
from tracer.recording.reconstruction import built_by
from tracer.semantics.space import Space
from tracer.support.arrays import SCALAR_TYPES, array_of, fits_a_tensor, scalar_of, tensor_of_read_only
from tracer.variables import NUMPY_TYPES, TRUE, NumpyNdarrayVariable, TensorVariable, boolean, fixed_class

NUMPY_TYPES.update({np.ndarray, *SCALAR_TYPES})
built_by(np.ndarray, array_of, "tensor", "writeable")
for _cls in SCALAR_TYPES:
    built_by(_cls, scalar_of, "tensor")


class Differs(Exception):  # noqa: N818
    """This way of making a call wouldn't give just what NumPy gives. The text ends the sentence "..., because"."""


def new_array(tensor: TensorVariable, kind: type = np.ndarray, writeable: bool = True) -> NumpyNdarrayVariable:
    if kind is not np.ndarray:
        return NumpyNdarrayVariable(fixed_class(kind), tensor=tensor)
    return NumpyNdarrayVariable(fixed_class(kind), tensor=tensor, writeable=boolean(writeable))


def tensor_of(space: Space, array: NumpyNdarrayVariable) -> TensorVariable:
    """For an array that is known ahead, this guards the dtype, shape, strides and writeability."""
    if "tensor" not in array.fields and array.take_view is not None:
        # As a second input it would overlap the first, and a graph that writes to such inputs isn't compiled.
        with contextlib.suppress(Differs):
            for name, value in array.take_view().fields.items():
                space.undo.store(array.fields, name, value)
    if "tensor" not in array.fields:
        array.fields.update(tensor=_as_input(space, array), writeable=boolean(array.value.flags.writeable))
    tensor: Any = array.fields["tensor"]
    return tensor


def is_writeable(space: Space, array: NumpyNdarrayVariable) -> bool:
    tensor_of(space, array)
    return array.fields.get("writeable") is TRUE


def _as_input(space: Space, array: NumpyNdarrayVariable) -> Any:
    source, value = source_of(array), array.value
    if not fits_a_tensor(value):
        space.guards.guarded_call(fits_a_tensor, array)
        raise Differs(f"no tensor can have the dtype {value.dtype} with the strides {value.strides}")
    space.guards.add(Equal(Attribute(Attribute(source, "flags"), "writeable"), value.flags.writeable))
    convert = torch.from_numpy if value.flags.writeable else tensor_of_read_only
    return space.variable_builder.build(Computed(convert, (source,)), convert(value))


def is_untouched(space: Space, array: NumpyNdarrayVariable) -> bool:
    """Whether an array that is known ahead still holds what it held before the graph."""
    written = tuple(space.rollback.written)
    if array.is_scalar or not written:
        return True
    key = is_untouched, array
    if key not in space.notes:
        space.notes[key] = _as_input(space, array)
    tensor = space.notes[key]
    if share_memory(tuple(each.value for each in written), (tensor.value,)):
        return False
    if space.notes.get((Unshared, array)) != written:
        space.notes[Unshared, array] = written
        space.guards.add(Unshared(tuple(map(source_of, written)), (tensor.source,)))
    return True
