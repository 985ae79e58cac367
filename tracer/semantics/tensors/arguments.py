"""Turns the arguments of an operator into those of a node, and into the key under which its result is memoised."""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import Any

import torch

from tracer import reasons
from tracer.ir.fake_tensors import size_of
from tracer.reasons import GraphBreak
from tracer.recording.shape_inference import GroupKey, SizeKey, TensorKey
from tracer.semantics.protocol.scalars import constant_of, parts_of_slice
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.space import GraphSpace, NotModelled, ReadSpace
from tracer.semantics.tensors.symbolic_scalars import graph_operand
from tracer.support.tensors import unusual_kind
from tracer.variables import (
    ClassVariable,
    ConstantVariable,
    GraphScalar,
    SequenceVariable,
    SymNodeVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
)

# The operators that only do arithmetic with a float, which can stay symbolic. For the others it is specialised.
_TAKES_FLOATS = re.compile(
    r"_*(foreach_)?[ri]?(add|sub|mul|div|truediv|true_divide|pow|lerp|addcmul|addcdiv|clamp|clamp_min|clamp_max|clip"
    r"|eq|ne|lt|le|gt|ge|where|full|full_like|new_full|fill|masked_fill|maximum|minimum"
    r"|remainder|fmod|floor_divide|scalar_tensor|setitem)_*"
)
_DTYPES = {float: torch.float64, int: torch.int64, bool: torch.bool, complex: torch.complex128}
_LITERALS = (int, float, bool, complex, str, type(None), type(...))
_LITERALS += (torch.dtype, torch.device, torch.layout, torch.memory_format)  # type: ignore[assignment]


def takes_floats(name: str) -> bool:
    return _TAKES_FLOATS.fullmatch(name) is not None


class Arguments:
    """Converts the arguments of one operator call, each to an FX argument and a key for shape inference."""

    def __init__(self, space: GraphSpace, name: str, symbolic_numbers: bool) -> None:
        self._space, self._name, self._symbolic_numbers = space, name, symbolic_numbers
        self.tensors: dict[TensorVariable, int] = {}
        self.is_symbolic = False
        self.has_symbolic_numbers = False

    def convert(self, variable: VariableTracker) -> tuple[Any, Hashable]:
        space = self._space
        variable = space.realise(variable)
        if isinstance(variable, TensorVariable):
            meta = variable.meta
            self.is_symbolic = self.is_symbolic or not meta.is_static
            return space.graph.node_of(variable), TensorKey(self.tensors.setdefault(variable, len(self.tensors)), meta)
        if type(variable) is ConstantVariable:
            return _literal(variable.value)
        if isinstance(variable, SequenceVariable):
            return self._group(tuple if isinstance(variable, TupleVariable) else list, items_of(space, variable))
        if isinstance(variable, SymNodeVariable):
            return self._number(variable)
        if variable.cls.value is slice:
            return self._group(slice, parts_of_slice(space, variable))
        if isinstance(variable, ClassVariable):
            return _literal(_dtype_or_name(space, variable))
        if issubclass(variable.cls.value, torch.Tensor):
            raise GraphBreak(
                reasons.UNSUPPORTED_TENSOR, kind=unusual_kind(variable.value) if variable.source else "wrapper"
            )
        return _literal(constant_of(space, variable))

    def _group(self, kind: type, items: Any) -> tuple[Any, Hashable]:
        converted = [self.convert(item) for item in items]
        values = [value for value, _ in converted]
        return slice(*values) if kind is slice else kind(values), GroupKey(kind, tuple(key for _, key in converted))

    def _number(self, number: SymNodeVariable) -> tuple[Any, Hashable]:
        is_allowed = number.kind is int or (number.kind is float and takes_floats(self._name))
        if not is_allowed or not (self._symbolic_numbers or isinstance(number, GraphScalar)):
            return _literal(constant_of(self._space, number))
        node, symbol = graph_operand(self._space, number)
        if isinstance(symbol, torch.SymFloat):
            return node, (float, 1.0)  # No shape depends on it.
        if not isinstance(symbol, torch.SymInt):
            return _literal(symbol)
        self.is_symbolic = self.has_symbolic_numbers = True
        return node, SizeKey(size_of(symbol))


def _literal(value: Any) -> tuple[Any, Hashable]:
    kind: Any = type(value)
    if kind is range:
        return list(value), GroupKey(list, tuple((int, item) for item in value))
    if kind not in _LITERALS:
        raise NotModelled
    return value, (kind, value)


def _dtype_or_name(space: ReadSpace, cls: ClassVariable) -> Any:
    """Converts a class that is an argument, as in `dtype=float` or `x.type(torch.FloatTensor)`."""
    if cls.value in _DTYPES:
        return _DTYPES[cls.value]
    if cls.value in torch._tensor_classes:
        space.guards.identity(cls.source, cls.value, cls.value)
        return f"{cls.value.__module__}.{cls.value.__name__}"
    raise NotModelled
