"""NumPy calls whose operands are known ahead. NumPy itself makes them, while tracing or in the prologue."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tracer.ir.guards.predicates import Equal, Same
from tracer.ir.guards.sources import Attribute, Computed, Literal, Source, TypeOf, packed
from tracer.recording.guard_log import source_of
from tracer.semantics.numpy.memory import NotEquivalent, is_untouched
from tracer.semantics.per_trace import PerTrace
from tracer.semantics.protocol.scalars import parts_of_slice, scalar_source, wrap
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.space import GraphSpace, ReadSpace
from tracer.support.arrays import evaluate, holds_numbers
from tracer.variables import (
    NUMPY_TYPES,
    ClassVariable,
    ConstantVariable,
    InputScalar,
    LazyVariable,
    ListVariable,
    NumpyNdarrayVariable,
    SequenceVariable,
    VariableTracker,
    fixed_class,
)

_PLAIN = (bool, int, float, complex, str, bytes, range, type(None), type(...), type(NotImplemented))
_MOST_ITEMS_TO_FOLD = 1024
_MOST_ELEMENTS = 1 << 14
_SERIALS = PerTrace(itertools.count)


def setting_of(space: ReadSpace, variable: VariableTracker) -> Any:
    """Gives the real value of a constant, a dtype or a class of numbers: an operand with no items and no data."""
    value = variable.value
    if type(variable) is ConstantVariable and type(value) in _PLAIN:
        return value
    if isinstance(variable, ClassVariable) and variable.fixed and (value in _PLAIN or issubclass(value, np.generic)):
        return value
    if issubclass(type(value), np.dtype) and value.names is None:
        if type(variable.source) is not Literal:
            space.guards.add(Equal(source_of(variable), value))
        return value
    raise NotEquivalent(f"it is given a `{variable.cls.value.__name__}`")


def parts_of(space: ReadSpace, variable: VariableTracker) -> tuple[type, list[VariableTracker]] | None:
    """Gives the builtin type and the items of a list, tuple or slice, and None for anything else."""
    kind = variable.cls.value
    if kind is slice:
        return slice, parts_of_slice(space, variable)
    if isinstance(variable, SequenceVariable) and kind in (list, tuple, torch.Size):
        return list if kind is list else tuple, list(items_of(space, variable))
    return None


def call_strictly(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Makes a real call. Raises NotEquivalent if it warns or fails, so that the program makes that call itself."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            return function(*args, **kwargs)
    except Exception as error:
        raise NotEquivalent(f"NumPy reports {type(error).__name__}: {str(error)[:120]}") from None


class PrologueCall:
    """One NumPy call that is to be made ahead of the graph. It holds each operand's source and current value.

    The constructor raises NotEquivalent if any operand depends on the graph.
    """

    def __init__(
        self, space: GraphSpace, args: Sequence[VariableTracker], kwargs: Mapping[str, VariableTracker]
    ) -> None:
        self._space = space
        self._keywords = " ".join(kwargs)
        self.arrays: list[NumpyNdarrayVariable] = []
        self._is_constant = True
        self._is_volatile = False
        self._operands = [self._operand(each) for each in (*args, *kwargs.values())]

    @property
    def has_data(self) -> bool:
        """Whether an operand holds data from outside, or is large: the prologue keeps results until the call ends."""
        return any(array.is_data or array.value.size > _MOST_ELEMENTS for array in self.arrays)

    @property
    def read_only_operands(self) -> list[tuple[Source, Any]]:
        """The operands, with arrays that a call made while tracing can't write to."""
        return [(source, _read_only(value)) for source, value in self._operands]

    def _operand(self, variable: VariableTracker) -> tuple[Source, Any]:
        space = self._space
        variable = space.realise(variable)
        if isinstance(variable, NumpyNdarrayVariable):
            return self._array(variable)
        if isinstance(variable, InputScalar):
            self._note_change(is_volatile=True)
            return scalar_source(variable), variable.value
        if isinstance(variable, ListVariable) and variable.cls.value is list and not variable.loaded:
            # A list of losses grows from call to call, so its length isn't guarded.
            if variable.changed:
                raise NotEquivalent("it is given a list that has just grown")
            if space.guards.guarded_call(holds_numbers, variable):
                space.guards.note_change(variable)  # Guards that it is none of the lists that the code changes.
                self._note_change(is_volatile=False)
                return source_of(variable), variable.value
        if (group := parts_of(space, variable)) is None:
            return Literal(value := setting_of(space, variable)), value
        return packed(group[0], [self._operand(part) for part in group[1]])

    def _array(self, array: NumpyNdarrayVariable) -> tuple[Source, Any]:
        if array.source is None or not is_untouched(self._space, array):
            raise NotEquivalent("its operands come from the graph")
        if not array.is_constant:
            self._note_change(array.is_volatile or (array.is_data and not array.is_scalar))
        if not array.is_scalar:
            self.arrays.append(array)
            if array.value.dtype.hasobject:
                raise NotEquivalent("the array holds Python objects")
            if array.is_data:
                self._space.guards.add(Equal(Attribute(Attribute(array.source, "dtype"), "hasobject"), False))
        return array.source, array.value

    def _note_change(self, is_volatile: bool) -> None:
        self._is_constant = False
        self._is_volatile |= is_volatile

    def apply(self, function: Callable[..., Any]) -> VariableTracker:
        values = [value for _, value in self._operands]
        if self.arrays:
            # Any operand may turn out to be an `out`, and tracing must change nothing.
            call_strictly(evaluate, 0, function, self._keywords, *map(_read_only, values))
        value = call_strictly(evaluate, 0, function, self._keywords, *values)
        serial = next(_SERIALS.of(self._space))
        leading = map(Literal, (serial, function, self._keywords))
        return self._result(Computed(evaluate, (*leading, *(source for source, _ in self._operands))), value)

    def _result(self, source: Source, value: Any) -> VariableTracker:
        space = self._space
        kind: Any = type(value)
        if self._is_constant and _is_plain(value):
            return wrap(space, value)
        if self._is_constant and isinstance(value, (np.generic, np.dtype)):
            source = Literal(value)
        if not self._is_constant:
            space.guards.add(Same(TypeOf(source), Literal(kind)))
        for array in self.arrays:
            if value is array.value:
                space.guards.add(Same(source, source_of(array)))
                return array
        if kind not in NUMPY_TYPES:
            return LazyVariable(source, value, self._is_volatile)
        result = NumpyNdarrayVariable(fixed_class(kind))
        result.source, result.value = source, value
        result.is_constant, result.is_volatile, result.is_data = self._is_constant, self._is_volatile, self.has_data
        return result


def _read_only(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_read_only, value))
    if type(value) is np.ndarray:
        value = value.view()
        value.flags.writeable = False
    return value


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return len(value) <= _MOST_ITEMS_TO_FOLD and all(map(_is_plain, value))
    return type(value) in _PLAIN
