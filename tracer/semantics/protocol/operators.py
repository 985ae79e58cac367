"""Python's rules for operators, truth, identity, length and subscripts."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import torch

from tracer import reasons
from tracer.cpython.intrinsics import type_name
from tracer.ir.guards.predicates import Different, Same
from tracer.ir.guards.sources import Argument, Literal
from tracer.reasons import GraphBreak
from tracer.recording.variable_builder import VALUES
from tracer.semantics.protocol import polyfills
from tracer.semantics.protocol.attributes import find_or_none
from tracer.semantics.protocol.classes import is_subclass, lookup, name_of
from tracer.semantics.protocol.descriptors import bind, call_special, chain
from tracer.semantics.protocol.scalars import SCALAR_VARIABLES, as_traced, compute, constant_of, decide, negate
from tracer.semantics.registry import Constant, Realised, models, models_each
from tracer.semantics.space import NotModelled, ObjectSpace, Outcome, ReadSpace
from tracer.variables import (
    FALSE,
    NONE,
    NOT_IMPLEMENTED,
    TRUE,
    BoxedVariable,
    ClassVariable,
    ConstantVariable,
    DeferredVariable,
    Frame,
    LazyVariable,
    SymNodeVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
    boolean,
    fixed_class,
)


class Binary(NamedTuple):
    """A binary operator: its symbol in error messages, and the names of its special methods."""

    symbol: str
    method: str
    reflected: str
    in_place: str | None = None
    plain: Callable[..., Any] | None = None
    """For an in-place operator, the ordinary one, which is the only form that numbers have."""


BINARY: dict[Any, Binary] = {divmod: Binary("divmod()", "__divmod__", "__rdivmod__")}
for _name, _symbol in {
    **{"add": "+", "sub": "-", "mul": "*", "matmul": "@", "truediv": "/", "floordiv": "//", "mod": "%"},
    **{"pow": "**", "lshift": "<<", "rshift": ">>", "and": "&", "or": "|", "xor": "^"},
}.items():
    _plain, _methods = getattr(operator, f"__{_name}__"), (f"__{_name}__", f"__r{_name}__")
    BINARY[_plain] = Binary("** or pow()" if _name == "pow" else _symbol, *_methods)
    BINARY[getattr(operator, f"__i{_name}__")] = Binary(f"{_symbol}=", *_methods, f"__i{_name}__", _plain)
COMPARISONS: dict[Any, Binary] = {
    operator.eq: Binary("==", "__eq__", "__eq__"),
    operator.ne: Binary("!=", "__ne__", "__ne__"),
    operator.lt: Binary("<", "__lt__", "__gt__"),
    operator.le: Binary("<=", "__le__", "__ge__"),
    operator.gt: Binary(">", "__gt__", "__lt__"),
    operator.ge: Binary(">=", "__ge__", "__le__"),
}
BINARY |= COMPARISONS
UNARY = {operator.neg: "__neg__", operator.pos: "__pos__", operator.invert: "__invert__", operator.abs: "__abs__"}
UNARY[abs] = "__abs__"
_NUMBERS = (int, float, bool)
_SEQUENCES = (list, tuple)
_SEQUENCE_OPERATORS = (list.__add__, list.__iadd__, list.__mul__, list.__imul__, tuple.__add__, tuple.__mul__)
_REAL_STAND_IN_TYPES = (list, tuple, dict, set, frozenset, str, bytes, int, float, bool, type(None))


@models_each(*BINARY.keys() - {operator.iadd, operator.isub})
def binary(space: ObjectSpace, function: Any, left: Realised, right: Realised) -> Outcome:
    """Dispatches a binary operator: tries the in-place, ordinary and reflected methods in CPython's order."""
    rule = BINARY[function]
    if isinstance(left, SCALAR_VARIABLES) and isinstance(right, SCALAR_VARIABLES):
        if function in (operator.eq, operator.ne) and (pair := _objects_behind_ids(left, right)):
            return boolean(is_identical(space, *pair) == (function is operator.eq))
        are_numbers = left.cls.value in _NUMBERS and right.cls.value in _NUMBERS
        return compute(space, (are_numbers and rule.plain) or function, left, right)
    attempts = [(left, rule.method, right)]
    if left.cls is not right.cls or function in COMPARISONS:
        attempts.insert(0 if _reflected_goes_first(space, function, right, left) else 1, (right, rule.reflected, left))
    if rule.in_place:
        attempts.insert(0, (left, rule.in_place, right))
    if left.cls is not right.cls and issubclass(left.cls.value, _SEQUENCES):
        attempts.sort(key=lambda attempt: _joins_or_repeats(lookup(space, attempt[0].cls, attempt[1])))
    for index, (owner, name, other) in enumerate(attempts):
        method = lookup(space, owner.cls, name)
        outcome = NOT_IMPLEMENTED if method is None else call_special(space, method, owner, other)
        if type(outcome) is Frame:
            others = TupleVariable(filter(None, (_later_attempt(space, *each) for each in attempts[index + 1 :])))
            return chain(
                space, outcome, polyfills.or_next_operand, others, *_fallback_call(space, function, left, right)
            )
        if not is_identical(space, outcome, NOT_IMPLEMENTED):  # type: ignore[arg-type]
            return outcome
    last_resort, *operands = _fallback_call(space, function, left, right)
    return space.start_call(last_resort, operands)


def _objects_behind_ids(*numbers: VariableTracker) -> list[VariableTracker]:
    """The objects, if each number is the `id` of one that traced code has made, and so isn't known yet."""
    objects = [each.operands[0] for each in numbers if type(each) is DeferredVariable and each.function is id]
    return objects if len(objects) == len(numbers) else []


@models_each(operator.iadd, operator.isub)
def _increment(space: ObjectSpace, function: Any, total: VariableTracker, step: Realised) -> Outcome:
    """The model of `+=` and `-=`, which expects a number from outside, as in `self.steps += 1`, to keep changing.

    Such a number is symbolic from the first trace on, which saves the compilation that would find that out.
    """
    if type(total) is LazyVariable and type(total.source) is not Argument:
        total.volatile |= type(total.value) in (int, float)
    return binary(space, function, space.realise(total), step)


def _later_attempt(
    space: ObjectSpace, owner: VariableTracker, name: str, other: VariableTracker
) -> VariableTracker | None:
    """The `(function, left, right)` that `polyfills.or_next_operand` tries next, or None if there is no such method."""
    if (method := lookup(space, owner.cls, name)) is None:
        return None
    return TupleVariable([space.literal(operator.call), space.run_to_end(bind(space, method, owner, owner.cls)), other])


def _joins_or_repeats(method: VariableTracker | None) -> bool:
    """Whether this is a list's or tuple's `+` or `*`. Those are tried last, so the array handles `items += array`."""
    return type(method) is ConstantVariable and method.value in _SEQUENCE_OPERATORS


def _reflected_goes_first(space: ReadSpace, function: Any, right: VariableTracker, left: VariableTracker) -> bool:
    """Whether the right operand is tried first: it is of a subclass that overrides the reflected method.

    For a comparison, any subclass goes first.
    """
    if right.cls is left.cls or not is_subclass(space, right.cls, left.cls):
        return False
    own, inherited = (lookup(space, operand.cls, BINARY[function].reflected) for operand in (right, left))
    return function in COMPARISONS or (own and own.value) is not (inherited and inherited.value)


def _fallback_call(
    space: ReadSpace, function: Any, left: VariableTracker, right: VariableTracker
) -> list[VariableTracker]:
    """The function and arguments to call when the methods of both operands give NotImplemented."""
    if function in (operator.eq, operator.ne):
        return [space.literal(operator.is_ if function is operator.eq else operator.is_not), left, right]
    return [space.literal(_unsupported), space.literal(function), left, right]


def _unsupported(function: Any, left: Any, right: Any) -> NoReturn:
    """Makes CPython raise its own TypeError, by applying the operator to stand-ins that don't support it."""
    function(*(_stand_in(type(operand), type_name(type(operand))) for operand in (left, right)))
    raise TypeError(f"unsupported operand type(s) for {BINARY[function].symbol}")


@models(_unsupported)
def _refuse_operands(space: ReadSpace, function: Constant, left: Realised, right: Realised) -> NoReturn:
    raise missing_method_error(space, function, left, right)


def _stand_in(kind: type, name: str) -> Any:
    return kind() if kind in _REAL_STAND_IN_TYPES else type(name, (), {})()


def missing_method_error(space: ReadSpace, function: Callable[..., Any], *operands: VariableTracker) -> Exception:
    """CPython's TypeError for an operand that lacks a special method, or NotModelled if it raises none.

    The error comes from really calling the function on stand-ins whose classes have the operands' names.
    """
    try:
        function(*(_stand_in(operand.cls.value, name_of(space, operand.cls)) for operand in operands))
    except TypeError as error:
        return as_traced(space, error)
    return NotModelled()


@models(pow)
def power(space: ObjectSpace, base: Realised, exponent: Realised, modulus: Realised | None = None) -> Outcome:
    if modulus is None:
        return binary(space, operator.pow, base, exponent)
    return compute(space, pow, *scalars(base, exponent, modulus))


def scalars(*variables: VariableTracker) -> tuple[VariableTracker, ...]:
    if not all(isinstance(variable, SCALAR_VARIABLES) for variable in variables):
        raise NotModelled
    return variables


@models_each(*UNARY)
def unary(space: ObjectSpace, function: Any, operand: Realised) -> Outcome:
    if isinstance(operand, SCALAR_VARIABLES):
        return compute(space, function, operand)
    return special(space, function, UNARY[function], operand)


def special(
    space: ObjectSpace, function: Callable[..., Any], name: str, owner: VariableTracker, *args: VariableTracker
) -> Outcome:
    """Calls the special method behind a builtin function."""
    method = lookup(space, owner.cls, name)
    if method is None or method is NONE:
        raise missing_method_error(space, lambda stand_in: function(stand_in, *[0] * len(args)), owner)
    return call_special(space, method, owner, *args)


def is_identical(space: ReadSpace, left: VariableTracker, right: VariableTracker) -> bool:
    """Decides `left is right`. Testing a lazy value against None or the like guards nothing else about it."""
    if left is right:
        return True
    for one, other in ((left, right), (right, left)):
        if type(one) is LazyVariable and one.resolved is None and type(other) is ConstantVariable:
            if type(other.value) is bool or type(other.value) not in VALUES:
                return space.guards.identity(one.source, one.value, other.value)
    if (
        left.source
        and right.source
        and not isinstance(left, SymNodeVariable)
        and not isinstance(right, SymNodeVariable)
    ):
        if type(left.source) is not Literal or type(right.source) is not Literal:
            space.guards.add((Same if left.value is right.value else Different)(left.source, right.source))
        return left.value is right.value
    left, right = space.realise(left), space.realise(right)
    if isinstance(left, SCALAR_VARIABLES) and isinstance(right, SCALAR_VARIABLES) and left.cls is right.cls:
        return left is right or constant_of(space, left) is constant_of(space, right)
    return left is right


@models(operator.is_)
def identical(space: ReadSpace, left: VariableTracker, right: VariableTracker) -> VariableTracker:
    return TRUE if is_identical(space, left, right) else FALSE


@models(operator.is_not)
def not_identical(space: ReadSpace, left: VariableTracker, right: VariableTracker) -> VariableTracker:
    return FALSE if is_identical(space, left, right) else TRUE


def as_bool(space: ObjectSpace, value: VariableTracker) -> VariableTracker:
    """Traces `bool(value)`. The result stays symbolic where it can."""
    if type(value) is ConstantVariable:
        return TRUE if value.value else FALSE
    if isinstance(value, (SymNodeVariable, DeferredVariable)):
        if value.kind is int:
            return compute(space, operator.ne, value, ConstantVariable(0))
        return value if value.kind is bool else compute(space, bool, value)
    if (method := lookup(space, value.cls, "__bool__")) is not None:
        result = space.realise(space.run_to_end(call_special(space, method, value)))
        if result.cls.value is not bool:
            raise NotModelled
        return result
    if (method := lookup(space, value.cls, "__len__")) is None:
        return TRUE
    if type(method) is ConstantVariable and (test := EMPTINESS.get(method.value)) is not None:
        return boolean(not test(space, value))
    return as_bool(space, length(space, value))


EMPTINESS: dict[Any, Callable[[ObjectSpace, Any], bool]] = {}
"""For the `__len__` of a builtin container, a test of emptiness that doesn't guard the exact length."""


def is_true(space: ObjectSpace, value: VariableTracker) -> bool:
    """Decides the value's truth for a branch. A changing number adds a guard, and a tensor's data breaks the graph."""
    value = space.realise(value)
    if type(value) is ConstantVariable:
        return bool(value.value)
    if isinstance(value, TensorVariable) and value.cls.value in (torch.Tensor, torch.nn.Parameter):
        if not value.storage.known and value.storage.owner is None:  # Otherwise its value may be known.
            raise GraphBreak(reasons.TENSOR_BRANCH)
    return decide(space, as_bool(space, value))


@models(operator.truth)
def truth(space: ObjectSpace, value: VariableTracker) -> VariableTracker:
    return TRUE if is_true(space, value) else FALSE


@models(bool)
def to_bool(space: ObjectSpace, value: Realised = FALSE) -> VariableTracker:
    return as_bool(space, value)


@models(operator.not_)
def logical_not(space: ObjectSpace, value: Realised) -> VariableTracker:
    return negate(space, as_bool(space, value))


def is_equal(space: ObjectSpace, left: VariableTracker, right: VariableTracker) -> bool:
    """Decides equality as containers do for their items: by identity first, and then by `==`."""
    if type(left) is LazyVariable and type(right) is LazyVariable and _is_nan(left.value) and _is_nan(right.value):
        space.realise(left)  # NaN equals nothing, so identity alone decides.
        return is_identical(space, left, right)
    left, right = space.realise(left), space.realise(right)
    if not isinstance(left, SCALAR_VARIABLES) and is_identical(space, left, right):
        return True
    if type(left) is ConstantVariable and type(right) is ConstantVariable and left.value is right.value:
        return True
    return is_true(space, space.run_to_end(binary(space, operator.eq, left, right)))


def _is_nan(value: object) -> bool:
    return type(value) is float and math.isnan(value)


@models(len)
def length(space: ObjectSpace, sized: Realised) -> VariableTracker:
    if isinstance(sized, SCALAR_VARIABLES):
        return compute(space, len, sized)
    result = space.realise(space.run_to_end(special(space, len, "__len__", sized)))
    if result.cls.value is not int or (type(result) is ConstantVariable and result.value < 0):
        raise NotModelled
    return result


@models(operator.getitem)
def get_item(space: ObjectSpace, container: Realised, key: VariableTracker) -> Outcome:
    if isinstance(container, ClassVariable) and lookup(space, container.cls, "__getitem__") is None:
        if (method := find_or_none(space, container, "__class_getitem__")) is None:
            raise NotModelled
        return space.start_call(space.run_to_end(method), (key,))
    return special(space, operator.getitem, "__getitem__", container, key)


@models(operator.setitem)
def set_item(space: ObjectSpace, container: Realised, key: VariableTracker, value: VariableTracker) -> Outcome:
    return special(space, operator.setitem, "__setitem__", container, key, value)


@models(operator.delitem)
def delete_item(space: ObjectSpace, container: Realised, key: VariableTracker) -> Outcome:
    return special(space, operator.delitem, "__delitem__", container, key)


@models(operator.contains)
def contains(space: ObjectSpace, container: Realised, item: VariableTracker) -> Outcome:
    if (method := lookup(space, container.cls, "__contains__")) is None:
        if not (lookup(space, container.cls, "__iter__") or lookup(space, container.cls, "__getitem__")):
            raise missing_method_error(space, lambda stand_in: 0 in stand_in, container)
        return space.tail_call(polyfills.search, container, item)
    if method is NONE:
        raise NotModelled
    outcome = call_special(space, method, container, item)
    if type(outcome) is Frame:
        return chain(space, outcome, polyfills.then, fixed_class(bool))
    return as_bool(space, space.realise(outcome))  # type: ignore[arg-type]


@models(operator.index)
def as_index(space: ObjectSpace, value: Realised) -> VariableTracker:
    if value.cls.value is int:
        return value
    if isinstance(value, BoxedVariable) and type(value.content) is int:
        return ConstantVariable(value.content)  # CPython doesn't ask a subclass of `int`.
    result = space.realise(space.run_to_end(special(space, operator.index, "__index__", value)))
    if result.cls.value is not int:
        raise NotModelled
    return result


def index_of(space: ObjectSpace, value: VariableTracker) -> int:
    return constant_of(space, as_index(space, space.realise(value)))
