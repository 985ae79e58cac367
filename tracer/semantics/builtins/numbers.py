"""Models of numbers, other immutable values and `math`. The real functions run, while tracing or in the prologue."""

from __future__ import annotations

import array
import cmath
import contextlib
import itertools
import math
import operator
import re
import types
from typing import Any

import torch

from tracer.semantics.builtins.instances import allocated
from tracer.semantics.protocol import long_loops
from tracer.semantics.protocol.classes import lookup
from tracer.semantics.protocol.iteration import all_items
from tracer.semantics.protocol.keys import has_own_equality
from tracer.semantics.protocol.operators import BINARY, as_index, special
from tracer.semantics.protocol.scalars import SCALAR_VARIABLES, compute, constant_of, fold
from tracer.semantics.protocol.values import apply_pure
from tracer.semantics.registry import Realised, adapt, add_getter, models, models_each
from tracer.semantics.space import (
    NO_KEYWORDS,
    CallSpace,
    NotModelled,
    ObjectSpace,
    Outcome,
    ReadSpace,
)
from tracer.variables import (
    NOT_IMPLEMENTED,
    BoxedVariable,
    ClassVariable,
    ConstantVariable,
    ListVariable,
    VariableTracker,
)

_IMMUTABLE = (int, bool, float, complex, str, bytes, range, slice, re.Pattern, re.Match, types.CodeType)
_IMMUTABLE += (torch.dtype, torch.device, torch.finfo, torch.iinfo, type(None))  # type: ignore[assignment]
_OPERATOR_METHODS = {name for rule in BINARY.values() for name in (rule.method, rule.reflected)}
_BUFFERS = (bytes, bytearray, memoryview, array.array)
_ROUNDING = {math.floor: "__floor__", math.ceil: "__ceil__", math.trunc: "__trunc__", round: "__round__"}


@models_each(chr, ord, bin, hex, oct, complex, bytes, str.maketrans)
def pure(space: ReadSpace, function: Any, /, *args: VariableTracker, **kwargs: VariableTracker) -> VariableTracker:
    return apply_pure(space, function, args, kwargs)


def _method_of_constant(
    space: ReadSpace, method: Any, /, *args: Realised, **kwargs: VariableTracker
) -> VariableTracker:
    if method in (range.__contains__, range.index, range.count) and any(
        has_own_equality(space, arg) for arg in args[1:]
    ):
        raise NotModelled  # A range compares such an object with each of its numbers.
    if method.__name__ in _OPERATOR_METHODS and _gives_not_implemented(space, method, args[-1]):
        return NOT_IMPLEMENTED
    return apply_pure(space, method, args, kwargs)


def _gives_not_implemented(space: ReadSpace, method: Any, operand: VariableTracker) -> bool:
    """Whether this operator of a constant is sure to leave the operand to the operand's own methods."""
    if isinstance(operand, (*SCALAR_VARIABLES, BoxedVariable)) or issubclass(operand.cls.value, method.__objclass__):
        return False
    if method.__objclass__ is str and method.__name__ in ("__mul__", "__rmul__"):
        return lookup(space, operand.cls, "__index__") is None or lookup(space, operand.cls, "__rmul__") is not None
    return method.__objclass__ is not bytes


def _math_function(space: CallSpace, function: Any, /, *args: Realised, **kwargs: VariableTracker) -> VariableTracker:
    """The model of a `math` function, which takes whatever has a `__float__`, such as a tensor with one element."""
    is_complex = function.__self__ is cmath
    numbers = (*SCALAR_VARIABLES, BoxedVariable)
    operands = [arg if isinstance(arg, numbers) else _as_real(space, arg, is_complex) for arg in args]
    return apply_pure(space, function, operands, kwargs)


def _as_real(space: CallSpace, value: VariableTracker, is_complex: bool) -> VariableTracker:
    if lookup(space, value.cls, "__float__") is None or (is_complex and lookup(space, value.cls, "__complex__")):
        raise NotModelled
    return space.apply(float, value)


def pure_function_model(target: Any) -> Any:
    """The family of models for the functions of `math` and `cmath`, and for the methods of immutable builtins."""
    if getattr(target, "__self__", None) in (math, cmath):
        return adapt(_math_function, target)
    is_method = isinstance(
        target, (types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType)
    )
    if is_method and target.__objclass__ in _IMMUTABLE and target.__name__ not in ("__hash__", "__enter__", "__exit__"):
        return adapt(_method_of_constant, target)
    return None


@models(math.prod)
def _product(
    space: ObjectSpace, iterable: VariableTracker, /, *, start: VariableTracker | None = None
) -> VariableTracker:
    product = start or ConstantVariable(1)
    for item in all_items(space, iterable):
        product = space.apply(operator.mul, product, item)
    return product


@models_each(math.fsum, math.dist)
def _over_iterables(space: ObjectSpace, function: Any, *iterables: VariableTracker) -> VariableTracker:
    return apply_pure(space, function, [ListVariable(list(all_items(space, each))) for each in iterables], NO_KEYWORDS)


@models_each(*_ROUNDING)
def _round(space: ObjectSpace, function: Any, number: Realised, /, ndigits: Realised | None = None) -> Outcome:
    extra = () if ndigits is None else (ndigits,)
    if isinstance(number, SCALAR_VARIABLES):
        return apply_pure(space, function, (number, *extra), NO_KEYWORDS)
    if lookup(space, number.cls, _ROUNDING[function]) is None and function in (math.floor, math.ceil):
        return _math_function(space, function, number)
    return special(space, function, _ROUNDING[function], number, *extra)


@models_each(int, float)
def _convert(space: ObjectSpace, kind: Any, /, *args: Realised, **kwargs: VariableTracker) -> VariableTracker:
    if len(args) == 1 and not kwargs and args[0].cls.value is kind:
        return args[0]
    if len(args) != 1 or isinstance(args[0], SCALAR_VARIABLES):
        return apply_pure(space, kind, args, kwargs)
    method = f"__{kind.__name__}__"
    if lookup(space, args[0].cls, method) is None:
        if isinstance(args[0], BoxedVariable):
            return apply_pure(space, kind, args, kwargs)
        if lookup(space, args[0].cls, "__index__") is not None:
            return compute(space, kind, as_index(space, args[0]))
        if issubclass(args[0].cls.value, _BUFFERS) or lookup(space, args[0].cls, "__trunc__") is not None:
            raise NotModelled
    result = space.realise(space.run_to_end(special(space, kind, method, args[0])))
    if result.cls.value is not kind:
        raise NotModelled
    return result


@models_each(int.__new__, float.__new__, str.__new__)
def _new_boxed(space: ObjectSpace, new: Any, cls: ClassVariable, *args: VariableTracker) -> VariableTracker:
    if cls.fixed and cls.value is not new.__self__:
        raise NotModelled
    content = space.apply(new.__self__, *args)
    return content if cls.fixed else allocated(space, BoxedVariable(cls, constant_of(space, content)), new)


def _part_of_number(space: ReadSpace, descriptor: Any, number: Realised) -> VariableTracker:
    return apply_pure(space, getattr, (number, ConstantVariable(descriptor.__name__)), NO_KEYWORDS)


for _kind, _name in itertools.product((int, float), ("real", "imag", "numerator", "denominator")):
    if _name in vars(_kind):
        add_getter(vars(_kind)[_name], adapt(_part_of_number, vars(_kind)[_name]))


@models(range)
def _new_range(space: ObjectSpace, *bounds: VariableTracker) -> VariableTracker:
    numbers = [space.realise(as_index(space, space.realise(bound))) for bound in bounds]
    if space.user_site() in space.profile.tensor_ranges:  # Others are best worked out while tracing.
        with contextlib.suppress(TypeError, ValueError, OverflowError):  # Folding reports what is wrong.
            long_loops.before_fixing_count(space, numbers, len(range(*(number.value for number in numbers))))
    made = fold(space, range, [constant_of(space, number) for number in numbers], NO_KEYWORDS)
    long_loops.note_range(space, made.value)
    return made
