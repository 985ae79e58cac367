"""Constants and symbolic numbers: fixing their values, and applying functions that have no effects to them."""

from __future__ import annotations

import builtins
import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tracer import reasons
from tracer.ir.fake_tensors import symint_of
from tracer.ir.guards.predicates import Equal, Same
from tracer.ir.guards.sources import Computed, Literal, Source, TypeOf
from tracer.ir.tensor_meta import Size
from tracer.reasons import GraphBreak
from tracer.recording.variable_builder import RESULTS, SCALARS, is_constant
from tracer.semantics.protocol.cleanup import reacts_to_errors
from tracer.semantics.protocol.fields import realised_field
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.space import NO_KEYWORDS, NotModelled, Space
from tracer.support.output import call_from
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
    SymNodeVariable,
    TupleVariable,
    VariableTracker,
    boolean,
    fixed_class,
)

SCALAR_VARIABLES = (ConstantVariable, SymNodeVariable, DeferredVariable)
COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)

# On ints and floats these can't fail, and the type of the result follows from those of the operands.
_PREDICTABLE = frozenset({operator.add, operator.sub, operator.mul, operator.neg, *COMPARISONS})
_IN_GRAPH: dict[Any, Any] = {
    **{function: function for function in (*_PREDICTABLE, operator.truediv, operator.floordiv, operator.mod)},
    **{operator.pow: operator.pow, math.sqrt: torch._sym_sqrt, abs: operator.abs, operator.abs: operator.abs},  # type: ignore[attr-defined]
    **{float: torch.sym_float, min: torch.sym_min, max: torch.sym_max, operator.not_: torch.sym_not},
}
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
# If these work on one value of a type, they work on all.
_TOTAL = ("format", "str", "repr", "joined", "not", "bool", "isnan", "isinf", "isfinite")
_SPECIMENS = {int: 1, float: 1.0, bool: True, str: "1"}


def specialise(space: Space, scalar: InputScalar) -> Any:
    """The value that a changing number has on this call, which from now on it must have on every call."""
    if not scalar.is_specialised:
        space.before_specialising("the value of {}", scalar.source, scalar.value, has_changed=scalar.kind is not bool)
        scalar.is_specialised = True
        space.guards.add(Equal(scalar.source, scalar.value))
        space.sizes.specialise(scalar)
    return scalar.value


def constant_of(space: Space, variable: VariableTracker) -> Any:
    """The real value of a constant, or of a tuple or slice of constants. Raises Mismatch for anything else."""
    variable = space.realise(variable)
    if type(variable) is ConstantVariable:
        return variable.value
    if isinstance(variable, InputScalar):
        return specialise(space, variable)
    if isinstance(variable, BoxedVariable):
        return variable.content
    if isinstance(variable, TupleVariable) and variable.cls.value in (tuple, torch.Size):
        return variable.cls.value(constant_of(space, item) for item in items_of(space, variable))
    if variable.cls.value is slice:
        return slice(*(constant_of(space, part) for part in parts_of_slice(space, variable)))
    if isinstance(variable, (GraphScalar, DeferredVariable)):
        raise GraphBreak(reasons.TENSOR_VALUE, value=f"this `{variable.kind.__name__}`")
    raise NotModelled


def parts_of_slice(space: Space, variable: VariableTracker) -> list[VariableTracker]:
    return [realised_field(space, variable, name) for name in ("start", "stop", "step")]


def wrap(space: Space, value: Any) -> VariableTracker:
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
        return members
    if kind is slice:
        return SliceVariable.of(*(wrap(space, part) for part in (value.start, value.stop, value.step)))
    raise NotModelled


def fold(space: Space, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> VariableTracker:
    """Really calls a pure function on real values. Its error becomes the traced program's."""
    try:
        value = function(*args, **kwargs)
    except Exception as error:
        raise as_traced(space, error) from None
    return wrap(space, value)


def as_traced(space: Space, error: Exception) -> Exception:
    """What to raise so that the traced program gets an error that a builtin has really raised."""
    kind = type(error)
    if getattr(builtins, kind.__name__, None) is not kind or isinstance(error, (UnicodeError, OSError, SyntaxError)):
        return NotModelled()
    return space.error(kind, *(wrap(space, arg) for arg in error.args))


def compute(space: Space, function: Callable[..., Any], *operands: VariableTracker) -> VariableTracker:
    """A pure function of looked-at scalars, worked out as early as can be: now, in the prologue, graph or epilogue."""
    changing = False
    for operand in operands:
        if isinstance(operand, (GraphScalar, DeferredVariable)):
            result = _in_graph(space, function, operands) or _ahead_of_graph(space, function, operands)
            return result or _in_epilogue(space, function, operands)
        changing |= isinstance(operand, InputScalar) and not operand.is_specialised
    if changing and (result := _in_prologue(space, function, operands)) is not None:
        return result
    return fold(space, function, [constant_of(space, operand) for operand in operands], NO_KEYWORDS)


def scalar_source(operand: VariableTracker) -> Source:
    return operand.source if isinstance(operand, InputScalar) and not operand.is_specialised else Literal(operand.value)


def _in_prologue(
    space: Space, function: Callable[..., Any], operands: Sequence[VariableTracker]
) -> VariableTracker | None:
    try:
        value = function(*(operand.value for operand in operands))
    except Exception:
        return None
    if type(value) not in SCALARS and type(value) is not bool:
        return None
    source = Computed(function, tuple(map(scalar_source, operands)))
    if function not in _PREDICTABLE or any(type(operand.value) not in (int, float) for operand in operands):
        space.guards.add(Same(TypeOf(source), Literal(type(value))))
    for operand in operands:
        if isinstance(operand, InputScalar):
            space.sizes.note(operand)
    return InputScalar(source, value)


def _specimen(operand: VariableTracker) -> Any:
    if isinstance(operand, (GraphScalar, DeferredVariable)):
        if operand.kind not in _SPECIMENS:
            raise NotModelled
        return _SPECIMENS[operand.kind]
    return operand.value


def _result_kind(function: Callable[..., Any], operands: Sequence[VariableTracker]) -> type | None:
    """The type of the result, if the types of the operands decide it."""
    kinds = {operand.cls.value for operand in operands}
    if function in (min, max) and len(kinds) > 1:
        return None
    if function in (pow, operator.pow) and kinds <= {int, bool} and type(operands[1]) is not ConstantVariable:
        return None
    try:
        kind = type(function(*map(_specimen, operands)))
    except Exception:
        return None
    return kind if kind in _SPECIMENS else None


def _in_graph(
    space: Space, function: Callable[..., Any], operands: Sequence[VariableTracker]
) -> VariableTracker | None:
    kinds = [operand.cls.value for operand in operands]
    if function not in _IN_GRAPH or any(isinstance(operand, DeferredVariable) for operand in operands):
        return None
    if set(kinds) - ({bool} if function is operator.not_ else {int, float}) or (
        function in (min, max) and len(kinds) != 2
    ):
        return None
    kind = _result_kind(function, operands)
    if kind is None or (float in kinds and (kind is not float or function in (operator.floordiv, operator.mod))):
        return None
    # Torch's `sym_max` and `sym_min` treat NaN otherwise than Python does.
    target = function if kind is float and function in (min, max) else _IN_GRAPH[function]
    nodes, symbols = zip(*(graph_operand(space, operand) for operand in operands), strict=True)
    is_known_ahead = all(operand.ahead for operand in operands if isinstance(operand, GraphScalar))
    if _may_fail(function, operands):
        # An optimizer does such arithmetic on its counters between the updates, and saving those would be costly.
        if not (is_known_ahead and space.rollback.written) or space.is_catching():
            space.before_possible_failure(function.__name__)
        if isinstance(symbols[-1], torch.SymInt) and function in _DIVISIONS:
            nonzero = space.graph.call(operator.ne, (nodes[-1], 0), value=symbols[-1] != 0)
            space.graph.call(torch._check, (nonzero,))
    symbol = space.graph.new_float() if kind is float else target(*symbols)
    if not isinstance(symbol, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        return space.literal(symbol)
    result = GraphScalar(kind, space.graph.call(target, nodes, value=symbol), symbol)
    if is_known_ahead:
        result.ahead = functools.cache(functools.partial(_ahead_of_graph, space, function, operands))
    return result


def _may_fail(function: Callable[..., Any], operands: Sequence[VariableTracker]) -> bool:
    if function in _DIVISIONS:
        return type(operands[1]) is not ConstantVariable
    return function in (operator.pow, math.sqrt)


def _ahead_of_graph(
    space: Space, function: Callable[..., Any], operands: Sequence[VariableTracker]
) -> VariableTracker | None:
    early = [operand.ahead and operand.ahead() if isinstance(operand, GraphScalar) else operand for operand in operands]
    if any(operand is None or isinstance(operand, DeferredVariable) for operand in early):
        return None
    return compute(space, function, *early)  # type: ignore[arg-type]


def graph_operand(space: Space, operand: VariableTracker) -> tuple[Any, Any]:
    """A number as an argument of a node, and as shape inference knows it."""
    if isinstance(operand, GraphScalar):
        return operand.node, operand.symbol
    if not isinstance(operand, InputScalar) or operand.is_specialised or operand.kind not in (int, float):
        return (value := constant_of(space, operand)), value
    if operand.kind is float:
        return (node := space.graph.float_node(operand)), node.meta["value"]
    size = space.sizes.expression_of(operand)
    return space.graph.size_node(size), symint_of(size, space.sizes.env)


def _in_epilogue(space: Space, function: Callable[..., Any], operands: Sequence[VariableTracker]) -> VariableTracker:
    kind = _result_kind(function, operands)
    can_fail = function not in _PREDICTABLE and function.__name__.strip("_") not in _TOTAL
    if kind is None or (can_fail and reacts_to_errors(space)):
        raise GraphBreak(reasons.TENSOR_VALUE, value=f"an argument of `{function.__name__}`")
    if can_fail:  # Then the traceback must show the user's line.
        space.undo.assign(space.rollback, "epilogue_may_fail", True)
        return defer(space, kind, call_from, space.user_frames(1), space.literal(function), TupleVariable(operands))
    return defer(space, kind, function, *operands)


def defer(space: Space, kind: type, function: Callable[..., Any], *operands: VariableTracker) -> DeferredVariable:
    result = DeferredVariable(kind, function, *operands)
    space.side_effects.reference(result)  # Now, since later effects may change the operands.
    return result


def decide(space: Space, scalar: VariableTracker) -> bool:
    """The truth of a constant or a symbolic value."""
    if isinstance(scalar, InputScalar):
        truth: Any = scalar if scalar.kind is bool or scalar.is_specialised else compute(space, bool, scalar)
        return bool(specialise(space, truth))
    if isinstance(scalar, GraphScalar) and scalar.kind is not float:
        condition = scalar.symbol if scalar.kind is bool else scalar.symbol != 0
        for answer, claim in ((True, condition), (False, torch.sym_not(condition))):
            if statically_known_true(claim):
                return answer
    if isinstance(scalar, GraphScalar) and (early := _ahead_of_graph(space, bool, [scalar])) is not None:
        return decide(space, early)
    if isinstance(scalar, (GraphScalar, DeferredVariable)):
        raise GraphBreak(reasons.TENSOR_BRANCH)
    return bool(scalar.value)


def size_variable(space: Space, size: Size, make_node: Callable[[Any], Any]) -> VariableTracker:
    """`make_node(symint)` is called for a size that only the graph knows."""
    size = space.sizes.simplify(size)
    if type(size) is int:
        return ConstantVariable(size)
    if space.sizes.is_known_ahead(size):
        return space.sizes.scalar_of(size)
    symbol = symint_of(size, space.sizes.env)
    return GraphScalar(int, make_node(symbol), symbol)


def negate(space: Space, condition: VariableTracker) -> VariableTracker:
    if type(condition) is ConstantVariable:
        return boolean(not condition.value)
    return compute(space, operator.not_, condition)
