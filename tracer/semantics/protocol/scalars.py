"""Constants and symbolic scalars: specialising them, branching on them, and applying pure functions to them."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tracer import reasons
from tracer.ir.guards.sources import Literal, Source
from tracer.reasons import GraphBreak
from tracer.recording.variable_builder import RESULTS, is_constant
from tracer.semantics.protocol.fields import realised_field
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.space import NO_KEYWORDS, NotModelled, ReadSpace, WriteSpace
from tracer.support.set_recipes import recipe_of_copy
from tracer.variables import (
    BoxedVariable,
    ConstantVariable,
    DeferredVariable,
    DictVariable,
    GraphScalar,
    InputScalar,
    ListVariable,
    SetVariable,
    SliceVariable,
    SnapshotVariable,
    SymNodeVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
    boolean,
    fixed_class,
)

SCALAR_VARIABLES = (ConstantVariable, SymNodeVariable, DeferredVariable)
COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)


def constant_of(space: ReadSpace, variable: VariableTracker) -> Any:
    """The real value of a constant, or of a tuple or slice of constants. A changing number is specialised.

    A value that only the graph or the epilogue knows is a graph break. Anything else raises NotModelled.
    """
    variable = space.realise(variable)
    if type(variable) is ConstantVariable:
        return variable.value
    if isinstance(variable, InputScalar):
        return space.specialise(variable)
    if isinstance(variable, BoxedVariable):
        return variable.content
    if isinstance(variable, TupleVariable) and variable.cls.value in (tuple, torch.Size):
        return variable.cls.value(constant_of(space, item) for item in items_of(space, variable))
    if variable.cls.value is slice:
        return slice(*(constant_of(space, part) for part in parts_of_slice(space, variable)))
    if isinstance(variable, (GraphScalar, DeferredVariable)):
        raise GraphBreak(reasons.TENSOR_VALUE, value=f"this `{variable.kind.__name__}`")
    raise NotModelled


def parts_of_slice(space: ReadSpace, variable: VariableTracker) -> list[VariableTracker]:
    return [realised_field(space, variable, name) for name in ("start", "stop", "step")]


def wrap(space: ReadSpace, value: Any) -> VariableTracker:
    """The variable for what a pure function has just made. Its containers are new on every call."""
    kind = type(value)
    if is_constant(value) or isinstance(value, type):
        return space.literal(value)
    if kind in RESULTS:
        return ConstantVariable(value)
    if kind in (tuple, torch.Size):
        return TupleVariable([wrap(space, item) for item in value], fixed_class(kind))
    if kind is list:
        return ListVariable([wrap(space, item) for item in value])
    if kind is dict:
        mapping = DictVariable()
        mapping.entries = {key: (wrap(space, key), wrap(space, item)) for key, item in value.items()}
        return mapping
    if kind in (set, frozenset):
        members = SetVariable(fixed_class(kind))
        members.keys, members.members = set(value), {key: wrap(space, key) for key in value}
        members.recipe = recipe_of_copy(value)
        return members
    if kind is slice:
        return SliceVariable.of(*(wrap(space, part) for part in (value.start, value.stop, value.step)))
    raise NotModelled


def fold(
    space: ReadSpace, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> VariableTracker:
    """Constant folding: really calls a pure function on real values. An error goes through `as_traced`."""
    if CodeType in map(type, args):
        for code in (each for each in args if type(each) is CodeType):
            space.guards.require_place(code)
    try:
        value = function(*args, **kwargs)
    except Exception as error:
        raise as_traced(space, error) from None
    return wrap(space, value)


def as_traced(space: ReadSpace, error: Exception) -> Exception:
    """Turns an error that a builtin has really raised into the traced program's, or into NotModelled if it can't."""
    kind = type(error)
    if getattr(builtins, kind.__name__, None) is not kind or isinstance(error, (UnicodeError, OSError, SyntaxError)):
        return NotModelled()
    return space.error(kind, *(wrap(space, arg) for arg in error.args))


def compute(space: ReadSpace, function: Callable[..., Any], *operands: VariableTracker) -> VariableTracker:
    """Applies a pure function to realised scalars, at the earliest stage: tracing, prologue, graph or epilogue."""
    for operand in operands:
        if type(operand) is not ConstantVariable:
            if (result := space.compute_symbolic(function, operands)) is not None:
                return result
            break
    return fold(space, function, [constant_of(space, operand) for operand in operands], NO_KEYWORDS)


def scalar_source(operand: VariableTracker) -> Source:
    return operand.source if isinstance(operand, InputScalar) and not operand.is_specialised else Literal(operand.value)


def compute_ahead(
    space: ReadSpace, function: Callable[..., Any], operands: Sequence[VariableTracker]
) -> VariableTracker | None:
    """As `compute`, but never later than the prologue. Gives None if an operand isn't known ahead."""
    early = [operand.ahead and operand.ahead() if isinstance(operand, GraphScalar) else operand for operand in operands]
    if any(operand is None or isinstance(operand, DeferredVariable) for operand in early):
        return None
    return compute(space, function, *early)  # type: ignore[arg-type]


def defer(space: WriteSpace, kind: type, function: Callable[..., Any], *operands: VariableTracker) -> DeferredVariable:
    """Has the epilogue call `function(*operands)`, and gives the variable of the result, whose type is `kind`."""
    result = DeferredVariable(kind, function, *operands)
    space.side_effects.reference(result)  # At once, since later side effects may change the operands.
    return result


def decide(space: ReadSpace, scalar: VariableTracker) -> bool:
    """Decides a scalar's truth, with a guard if it may change. Breaks the graph if the truth isn't known ahead."""
    if isinstance(scalar, InputScalar):
        truth: Any = scalar if scalar.kind is bool or scalar.is_specialised else compute(space, bool, scalar)
        return bool(space.specialise(truth))
    if isinstance(scalar, GraphScalar) and scalar.kind is not float:
        condition = scalar.symbol if scalar.kind is bool else scalar.symbol != 0
        for answer, claim in ((True, condition), (False, torch.sym_not(condition))):
            if statically_known_true(claim):
                return answer
    if isinstance(scalar, GraphScalar) and (early := compute_ahead(space, bool, [scalar])) is not None:
        return decide(space, early)
    if isinstance(scalar, DeferredVariable) and not _comes_from_graph(scalar):
        raise GraphBreak(reasons.NEW_OBJECT)
    if isinstance(scalar, (GraphScalar, DeferredVariable)):
        raise GraphBreak(reasons.TENSOR_BRANCH)
    return bool(scalar.value)


def _comes_from_graph(deferred: DeferredVariable) -> bool:
    pending, seen = list(deferred.operands), set[VariableTracker]()
    while pending:
        if isinstance(each := pending.pop(), (GraphScalar, SnapshotVariable, TensorVariable)):
            return True
        if each not in seen and each.source is None:
            seen.add(each)
            pending += each.operands if isinstance(each, DeferredVariable) else each.children()
    return False


def negate(space: ReadSpace, condition: VariableTracker) -> VariableTracker:
    if type(condition) is ConstantVariable:
        return boolean(not condition.value)
    return compute(space, operator.not_, condition)
