"""Lets a model call a real function, on copies of plain data or on the real objects from outside."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tracer.ir.guards.sources import Computed, Literal, Source, packed
from tracer.semantics.per_trace import PerTrace
from tracer.semantics.protocol import mappings
from tracer.semantics.protocol.keys import members_in_order
from tracer.semantics.protocol.scalars import SCALAR_VARIABLES, compute, constant_of, fold
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.space import NotModelled, ReadSpace
from tracer.support.objects import call_by_names, make_another
from tracer.support.set_recipes import made_by
from tracer.variables import (
    BoxedVariable,
    ClassVariable,
    ConstantVariable,
    DictVariable,
    LazyVariable,
    ListVariable,
    SetVariable,
    TupleVariable,
    VariableTracker,
)

_MAX_DEPTH = 50
_SERIALS = PerTrace(itertools.count)


def plain_value(space: ReadSpace, variable: VariableTracker, depth: int = 0) -> Any:
    """A constant or builtin containers of constants, for reading only. Raises NotModelled for anything else."""
    variable = space.realise(variable)
    kind = variable.cls.value
    if depth > _MAX_DEPTH or (depth and isinstance(variable, BoxedVariable)):
        raise NotModelled
    if kind in (list, tuple) and isinstance(variable, (ListVariable, TupleVariable)):
        return kind(plain_value(space, item, depth + 1) for item in items_of(space, variable))
    if kind is dict and isinstance(variable, DictVariable):
        pairs = mappings.entries_of(space, variable).values()
        return {plain_value(space, key, depth + 1): plain_value(space, value, depth + 1) for key, value in pairs}
    if kind in (set, frozenset) and isinstance(variable, SetVariable):
        return _set_in_order(
            variable, [plain_value(space, each, depth + 1) for each in members_in_order(space, variable)]
        )
    if isinstance(variable, ClassVariable) and variable.fixed:
        return variable.value
    return constant_of(space, variable)


def _set_in_order(variable: SetVariable, values: list[Any]) -> Any:
    """A set that lists the values in this order. Making one from that list needn't give it."""
    kind: Any = variable.cls.value
    added = [key for key in variable.members if key in variable.keys]
    real: Any = made_by(variable.recipe) if variable.source is None else variable.value
    for candidate in (kind(values), kind(added), kind(variable.keys), real):
        if type(candidate) is kind and list(candidate) == values:
            return candidate
    raise NotModelled


def apply_pure(
    space: ReadSpace,
    function: Callable[..., Any],
    args: Sequence[VariableTracker],
    kwargs: Mapping[str, VariableTracker],
) -> VariableTracker:
    """Models a function that has no effects and doesn't call back, by really calling it on plain data."""
    operands = [
        ConstantVariable(arg.content) if isinstance(arg, BoxedVariable) else arg for arg in map(space.realise, args)
    ]
    if not kwargs and all(isinstance(operand, SCALAR_VARIABLES) for operand in operands):
        return compute(space, function, *operands)
    everything = [*operands, *map(space.realise, kwargs.values())]
    if all(isinstance(operand, SCALAR_VARIABLES) for operand in everything):
        return compute(space, call_by_names, ConstantVariable(function), ConstantVariable(tuple(kwargs)), *everything)
    named = {name: plain_value(space, value) for name, value in kwargs.items()}
    return fold(space, function, [plain_value(space, operand) for operand in operands], named)


def outside_value(space: ReadSpace, variable: VariableTracker) -> tuple[Source, Any]:
    """The source and real value of a constant, an unchanged object from outside, or a new tuple or list of these."""
    if type(variable) is LazyVariable:
        variable = variable.resolved or variable
    if variable.source is not None and not getattr(variable, "changed", False):
        return variable.source, variable.value
    if type(variable) is ConstantVariable:
        return Literal(variable.value), variable.value
    if variable.source is None and variable.cls.value in (tuple, list, torch.Size):
        parts = [outside_value(space, item) for item in items_of(space, variable)]  # type: ignore[arg-type]
        return packed(variable.cls.value, parts)
    raise NotModelled


def call_in_guards(space: ReadSpace, function: Callable[..., Any], *args: VariableTracker) -> VariableTracker:
    """Models a function that only reads, by really calling it. Guards call it again if its result is ever needed."""
    operands = [outside_value(space, arg) for arg in args]
    try:
        value = function(*(value for _, value in operands))
    except Exception:
        raise NotModelled from None
    return LazyVariable(Computed(function, tuple(source for source, _ in operands)), value)


def made_in_prologue(space: ReadSpace, make: Callable[..., Any], *args: VariableTracker) -> VariableTracker:
    """Has the prologue make a new object on every call, which counts as from outside. `make` must have no effects."""
    serial = ConstantVariable(next(_SERIALS.of(space)))
    return space.realise(call_in_guards(space, make_another, serial, ConstantVariable(make), *args))
