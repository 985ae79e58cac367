"""Arithmetic on numbers that change between calls. It goes into the prologue, the graph or the epilogue."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tracer import reasons
from tracer.ir.fake_tensors import symint_of
from tracer.ir.guards.predicates import Same
from tracer.ir.guards.sources import Computed, Literal, TypeOf
from tracer.ir.tensor_meta import Size
from tracer.reasons import GraphBreak
from tracer.recording.variable_builder import SCALARS
from tracer.semantics.protocol.cleanup import has_enclosing_handler
from tracer.semantics.protocol.scalars import COMPARISONS, compute_ahead, constant_of, defer, scalar_source
from tracer.semantics.space import GraphSpace, NotModelled, ObjectSpace
from tracer.support.output import call_from
from tracer.variables import (
    ConstantVariable,
    DeferredVariable,
    GraphScalar,
    InputScalar,
    TupleVariable,
    VariableTracker,
)

# On ints and floats these functions can't fail, and the type of the result follows from those of the operands.
_PREDICTABLE = frozenset({operator.add, operator.sub, operator.mul, operator.neg, *COMPARISONS})
_IN_GRAPH: dict[Any, Any] = {
    **{function: function for function in (*_PREDICTABLE, operator.truediv, operator.floordiv, operator.mod)},
    **{operator.pow: operator.pow, math.sqrt: torch._sym_sqrt, abs: operator.abs, operator.abs: operator.abs},  # type: ignore[attr-defined]
    **{float: torch.sym_float, min: torch.sym_min, max: torch.sym_max, operator.not_: torch.sym_not},
}
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
# The names of total functions: if one works on one value of a type, it works on all.
_TOTAL = ("format", "str", "repr", "joined", "not", "bool", "isnan", "isinf", "isfinite")
_EXAMPLE_VALUES = {int: 1, float: 1.0, bool: True, str: "1"}


def compute_symbolic(
    space: GraphSpace, function: Callable[..., Any], operands: Sequence[VariableTracker]
) -> VariableTracker | None:
    """Applies a function to symbolic numbers. Gives None if they are constant after all, or must be specialised."""
    if any(isinstance(operand, (GraphScalar, DeferredVariable)) for operand in operands):
        result = _in_graph(space, function, operands) or compute_ahead(space, function, operands)
        return result or _in_epilogue(space, function, operands)
    changes = any(isinstance(operand, InputScalar) and not operand.is_specialised for operand in operands)
    return _in_prologue(space, function, operands) if changes else None


def _in_prologue(
    space: GraphSpace, function: Callable[..., Any], operands: Sequence[VariableTracker]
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


def _example_value(operand: VariableTracker) -> Any:
    if isinstance(operand, (GraphScalar, DeferredVariable)):
        if operand.kind not in _EXAMPLE_VALUES:
            raise NotModelled
        return _EXAMPLE_VALUES[operand.kind]
    return operand.value


def _result_kind(function: Callable[..., Any], operands: Sequence[VariableTracker]) -> type | None:
    """The type of the result, if the types of the operands decide it."""
    kinds = {operand.cls.value for operand in operands}
    if function in (min, max) and len(kinds) > 1:
        return None
    if function in (pow, operator.pow) and kinds <= {int, bool} and type(operands[1]) is not ConstantVariable:
        return None
    try:
        kind = type(function(*map(_example_value, operands)))
    except Exception:
        return None
    return kind if kind in _EXAMPLE_VALUES else None


def _in_graph(
    space: GraphSpace, function: Callable[..., Any], operands: Sequence[VariableTracker]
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
        result.ahead = functools.cache(functools.partial(compute_ahead, space, function, operands))
    return result


def _may_fail(function: Callable[..., Any], operands: Sequence[VariableTracker]) -> bool:
    if function in _DIVISIONS:
        return type(operands[1]) is not ConstantVariable
    return function in (operator.pow, math.sqrt)


def graph_operand(space: GraphSpace, operand: VariableTracker) -> tuple[Any, Any]:
    """Gives a number in two forms: as an argument of a node, and as shape inference knows it."""
    if isinstance(operand, GraphScalar):
        return operand.node, operand.symbol
    if not isinstance(operand, InputScalar) or operand.is_specialised or operand.kind not in (int, float):
        return (value := constant_of(space, operand)), value
    if operand.kind is float:
        return (node := space.graph.float_node(operand)), node.meta["value"]
    size = space.sizes.expression_of(operand)
    return space.graph.size_node(size), symint_of(size, space.sizes.env)


def _in_epilogue(
    space: ObjectSpace, function: Callable[..., Any], operands: Sequence[VariableTracker]
) -> VariableTracker:
    kind = _result_kind(function, operands)
    can_fail = function not in _PREDICTABLE and function.__name__.strip("_") not in _TOTAL
    if kind is None or (can_fail and has_enclosing_handler(space)):
        raise GraphBreak(reasons.TENSOR_VALUE, value=f"an argument of `{function.__name__}`")
    if can_fail:  # Then the traceback must show the user's line.
        space.undo.assign(space.side_effects, "may_fail", True)
        return defer(space, kind, call_from, space.user_frames(1), space.literal(function), TupleVariable(operands))
    return defer(space, kind, function, *operands)


def size_variable(space: GraphSpace, size: Size, make_node: Callable[[Any], Any]) -> VariableTracker:
    """Gives the variable of a size. `make_node(symint)` is called for a size that only the graph knows."""
    size = space.sizes.simplify(size)
    if type(size) is int:
        return ConstantVariable(size)
    if space.sizes.is_known_ahead(size):
        return space.sizes.scalar_of(size)
    symbol = symint_of(size, space.sizes.env)
    return GraphScalar(int, make_node(symbol), symbol)
