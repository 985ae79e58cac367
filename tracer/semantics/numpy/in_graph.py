"""Puts a NumPy call into the graph. NumPy makes the call on stand-in arrays, and torch's result is made to match.

So no rule of NumPy's about dtypes, scalars, layouts, views or errors is written down here.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tracer.ir.guards.sources import pack
from tracer.ir.tensor_meta import Size, TensorMeta
from tracer.reasons import GraphBreak
from tracer.semantics.numpy import equivalents
from tracer.semantics.numpy.equivalents import Equivalent, WorkingDtype
from tracer.semantics.numpy.float_errors import check_for_warnings
from tracer.semantics.numpy.in_prologue import PrologueCall, call_strictly, parts_of, setting_of
from tracer.semantics.numpy.memory import NotEquivalent, is_writeable, new_array, tensor_of
from tracer.semantics.protocol.scalars import constant_of
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.registry import Constant, models
from tracer.semantics.space import GraphSpace, NotModelled, Raised, ReadSpace
from tracer.support.arrays import NUMPY_DTYPES, TORCH_DTYPES, errors_at_most_warn
from tracer.variables import (
    NONE,
    ConstantVariable,
    GraphScalar,
    InputScalar,
    ListVariable,
    NumpyNdarrayVariable,
    SequenceVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
    fixed_class,
)

_UNKNOWN_SIZE = 2
"""Stands in for a size that depends on values."""


@models(equivalents.specialise)
def _specialise(space: ReadSpace, number: Constant) -> VariableTracker:
    return ConstantVariable(number)


def number_of(space: GraphSpace, scalar: NumpyNdarrayVariable) -> VariableTracker:
    """Converts a NumPy scalar to a Python number."""
    if scalar.source is None:
        return space.apply(torch.Tensor.item, tensor_of(space, scalar))
    return space.realise(PrologueCall(space, [scalar], {}).apply(type(scalar.value).item))


class GraphCall:
    """One NumPy call that is to be recorded in the graph as torch operators.

    Each operand has two forms: a real stand-in for NumPy, and a variable with tensors for arrays for the equivalent.
    """

    def __init__(
        self, space: GraphSpace, args: Sequence[VariableTracker], kwargs: Mapping[str, VariableTracker]
    ) -> None:
        if not space.guards.guarded_call_once(errors_at_most_warn):
            raise NotEquivalent("`np.errstate` asks for errors that torch doesn't detect")
        self._space = space
        self._stand_ins: dict[NumpyNdarrayVariable, Any] = {}
        self._args = [self._operand(arg) for arg in args]
        self._kwargs = {name: self._operand(value) for name, value in kwargs.items()}

    def _operand(self, variable: VariableTracker) -> tuple[Any, VariableTracker]:
        space = self._space
        variable = space.realise(variable)
        if isinstance(variable, NumpyNdarrayVariable):
            if variable.is_scalar and variable.source is not None:
                return variable.value, number_of(space, variable)
            if variable not in self._stand_ins:
                self._stand_ins[variable] = self._stand_in(variable)
            return self._stand_ins[variable], tensor_of(space, variable)
        if isinstance(variable, InputScalar):
            return variable.value if variable.kind in (int, float, bool) else constant_of(space, variable), variable
        if isinstance(variable, GraphScalar):
            return variable.kind(1), variable
        if (group := parts_of(space, variable)) is None:
            return setting_of(space, variable), variable
        kind, parts = group[0], [self._operand(part) for part in group[1]]
        items = [item for _, item in parts]
        converted = space.apply(slice, *items) if kind is slice else (ListVariable, TupleVariable)[kind is tuple](items)
        return pack(kind, *(value for value, _ in parts)), converted

    def _example(self, size: Size) -> int:
        if type(size) is int:
            return size
        inputs = self._space.sizes.inputs
        return int(size.xreplace({s: inputs[s].value if s in inputs else _UNKNOWN_SIZE for s in size.free_symbols}))

    def _stand_in(self, array: NumpyNdarrayVariable) -> Any:
        """Makes a real array with the layout of `array`, for NumPy to be called on.

        It holds zeros, which are valid as indices and cost no memory. A mask picks `_UNKNOWN_SIZE` elements.
        """
        meta = tensor_of(self._space, array).meta
        dtype = NUMPY_DTYPES[meta.dtype]
        if array.is_scalar:
            return dtype.type(0)
        shape, stride = (list(map(self._example, sizes)) for sizes in (meta.shape, meta.stride))
        memory = np.zeros(1 + sum(max(size - 1, 0) * step for size, step in zip(shape, stride, strict=True)), dtype)
        stand_in = np.ndarray(shape, dtype, memory, strides=[step * dtype.itemsize for step in stride])
        if dtype.kind == "b":
            stand_in.flat[:_UNKNOWN_SIZE] = True
        if not is_writeable(self._space, array):
            stand_in.flags.writeable = False
        return stand_in

    def ask_numpy(self, function: Callable[..., Any]) -> Any:
        with np.errstate(all="ignore"):
            named = {name: value for name, (value, _) in self._kwargs.items()}
            return call_strictly(function, *(value for value, _ in self._args), **named)

    def record(self, function: Callable[..., Any], equivalent: Equivalent) -> VariableTracker:
        space = self._space
        expected = self.ask_numpy(function)
        dtype = self._working_dtype(equivalent.working_dtype, expected)
        if not equivalent.moves_only and any(each.kind == "c" for each in (dtype, *self._dtypes(expected))):
            raise NotEquivalent("torch treats complex infinities and orderings differently")
        args = [space.literal(each) for each in (*equivalent.leading, _torch_dtype(dtype))]
        args += [variable for _, variable in self._args]
        named = {name: variable for name, (_, variable) in self._kwargs.items()}
        mark = len(space.undo.steps)
        try:
            result = space.realise(space.apply(equivalent.function, *args, **named))
            if isinstance(result, TensorVariable):
                check_for_warnings(space, equivalent, result, [variable for _, variable in self._args])
            return self._conform(result, expected)
        except (NotEquivalent, GraphBreak, NotModelled, Raised) as cause:
            space.undo.undo_to(mark)
            raise NotEquivalent(_describe(cause)) from None

    def _dtypes(self, expected: Any) -> list[Any]:
        return [each.dtype for each in (expected, *self._stand_ins.values()) if hasattr(each, "dtype")]

    def _working_dtype(self, working_dtype: WorkingDtype, expected: Any) -> Any:
        operands = [value for value, _ in self._args]
        if working_dtype is WorkingDtype.OF_RESULT:
            return expected.dtype if hasattr(expected, "dtype") else np.asarray(operands[0]).dtype
        operands = [np.asarray(each) if type(each) in (list, tuple, range) else each for each in operands]
        if not all(isinstance(each, (np.ndarray, np.generic, int, float)) for each in operands):
            raise NotEquivalent("an operand is no number")
        common = np.result_type(*operands)
        return np.dtype(np.int64) if common.kind in "iu" and np.can_cast(common, np.int64) else common

    def _conform(self, result: VariableTracker, expected: Any) -> VariableTracker:
        if isinstance(expected, (np.ndarray, np.generic)) and isinstance(result, TensorVariable):
            return self._conform_array(result, expected)
        if expected is None:
            return NONE
        if result.cls is not fixed_class(type(expected)):
            raise NotEquivalent("torch gives another kind of result")
        if isinstance(result, SequenceVariable) and any(type(each) is np.ndarray for each in expected):
            pairs = zip(items_of(self._space, result), expected, strict=True)
            items = [self._conform(self._space.realise(item), each) for item, each in pairs]
            return ListVariable(items) if type(expected) is list else TupleVariable(items)
        return result

    def _conform_array(self, tensor: Any, expected: Any) -> VariableTracker:
        space = self._space
        stand_ins = {array: each for array, each in self._stand_ins.items() if not array.is_scalar}
        for array, stand_in in stand_ins.items():
            if expected is stand_in:
                return array
        if not self._has_shape(tensor.meta, expected.shape):
            raise NotEquivalent("torch gives another shape")
        if tensor.meta.dtype != (dtype := _torch_dtype(expected.dtype)):
            tensor = space.apply(torch.Tensor.to, tensor, ConstantVariable(dtype))
        viewed = [array for array, stand_in in stand_ins.items() if _owner(expected) is _owner(stand_in)]
        if viewed:
            is_alike = tensor.storage is tensor_of(space, viewed[0]).storage and self._has_layout(tensor.meta, expected)
            if not is_alike:
                raise NotEquivalent("NumPy gives a view that torch can't give")
        elif self._needs_copy(tensor, expected):
            order = sorted(range(expected.ndim), key=lambda dim: -expected.strides[dim])
            tensor = space.apply(equivalents.laid_out, tensor, space.literal(tuple(order)))
        return new_array(tensor, type(expected), expected.flags.writeable)

    def _needs_copy(self, tensor: TensorVariable, expected: Any) -> bool:
        if any(tensor.storage is tensor_of(self._space, array).storage for array in self._stand_ins):
            return True
        # Given operands in different orders, a real kernel may lay out its result unlike the fake one.
        is_doubtful = expected.base is None and not all(each.flags.c_contiguous for each in self._stand_ins.values())
        return is_doubtful or not self._has_layout(tensor.meta, expected)

    def _has_shape(self, meta: TensorMeta, shape: tuple[int, ...]) -> bool:
        is_known = self._space.sizes.is_known_ahead
        pairs = zip(meta.shape, shape, strict=False)
        return len(meta.shape) == len(shape) and all(self._example(a) == b for a, b in pairs if is_known(a))

    def _has_layout(self, meta: TensorMeta, expected: Any) -> bool:
        if not expected.size:
            return True
        triples = zip(expected.shape, expected.strides, meta.stride, strict=True)
        return all(size == 1 or step == self._example(own) * expected.itemsize for size, step, own in triples)


def _owner(array: Any) -> Any:
    while getattr(array, "base", None) is not None:
        array = array.base
    return array


def _torch_dtype(dtype: Any) -> torch.dtype:
    if dtype not in TORCH_DTYPES:
        raise NotEquivalent(f"torch can't compute with {dtype}")
    return TORCH_DTYPES[dtype]


def _describe(cause: Exception) -> str:
    if isinstance(cause, Raised) and cause.exception.cls.value is NotImplementedError:
        arguments: Any = cause.exception.fields["args"]
        return arguments.items[0].value
    return (
        str(cause) if isinstance(cause, (NotEquivalent, GraphBreak)) else "torch has no equivalent for these arguments"
    )
