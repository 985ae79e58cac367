"""Models `__torch_function__`: tensor subclasses and torch function modes may handle a call before it is recorded.

Their handlers are traced as any other code, down to plain operators. The graph runs with all handlers turned off.
"""

from __future__ import annotations

import contextlib
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from tracer.ir.guards.sources import Computed, Literal
from tracer.ir.modes import FUNCTION_STATE
from tracer.semantics.protocol.classes import inherits, is_subclass
from tracer.semantics.protocol.scalars import constant_of
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.registry import GETTERS, SETTERS, Realised, models, models_each
from tracer.semantics.space import (
    CallSpace,
    GraphSpace,
    Model,
    NotModelled,
    Outcome,
    ReadSpace,
)
from tracer.semantics.tensors.operators import operator_of
from tracer.support.scopes import FunctionStateScope
from tracer.support.tensors import PLAIN_TENSORS
from tracer.torch_compat import overridable
from tracer.torch_compat.modes import ALL_DISABLED, ALL_ENABLED, SUBCLASSES_DISABLED, set_function_state
from tracer.variables import (
    NONE,
    NOT_IMPLEMENTED,
    ConstantVariable,
    ObjectVariable,
    SequenceVariable,
    TupleVariable,
    VariableTracker,
    boolean,
)

_C: Any = torch._C
_BINARY = frozenset(name for name in vars(_C.TensorBase) if name.startswith("__")) - {"__getitem__", "__setitem__"}


def overriders(space: GraphSpace, operands: Sequence[VariableTracker]) -> list[VariableTracker]:
    """Gives the first operand of each class whose `__torch_function__` is to be called, subclasses before bases."""
    found: list[VariableTracker] = []
    if space.modes.read(FUNCTION_STATE) == ALL_ENABLED:
        for operand in _overriding(space, operands):
            if all(operand.cls is not other.cls for other in found):
                bases = (index for index, other in enumerate(found) if is_subclass(space, operand.cls, other.cls))
                found.insert(next(bases, len(found)), operand)
    return found


def _overriding(
    space: ReadSpace, operands: Sequence[VariableTracker], nested: bool = False
) -> Iterator[VariableTracker]:
    for operand in map(space.realise, operands):
        if not isinstance(operand, ObjectVariable) or operand.cls.value in PLAIN_TENSORS:
            continue
        if hasattr(operand.cls.value, "__torch_function__"):
            if not inherits(space, operand.cls, "__torch_function__", _C._disabled_torch_function_impl):
                yield operand
        elif isinstance(operand, SequenceVariable) and not nested:
            yield from _overriding(space, items_of(space, operand), nested=True)


def function_modes(space: GraphSpace) -> tuple[VariableTracker, ...]:
    """Gives the stack of torch function modes, innermost last."""
    modes, read = space.modes, _C._get_function_stack_at
    if modes.function_modes is None:
        sources = [Computed(read, (Literal(index),)) for index in range(modes.at_entry.function_modes)]
        stack = tuple(space.variable_builder.build(source, read(index)) for index, source in enumerate(sources))
        modes.function_modes = modes.initial_function_modes = stack
    return modes.function_modes


def has_active_mode(space: GraphSpace) -> bool:
    return bool(function_modes(space)) and space.modes.read(FUNCTION_STATE) != ALL_DISABLED


@contextlib.contextmanager
def without_overrides(space: GraphSpace) -> Iterator[None]:
    """Turns all `__torch_function__` handlers off, for operators that a model applies and the program didn't call."""
    outer = space.modes.read(FUNCTION_STATE)
    space.modes.write(FUNCTION_STATE, ALL_DISABLED)
    try:
        yield
    finally:
        space.modes.write(FUNCTION_STATE, outer)


@contextlib.contextmanager
def without_function_modes(space: GraphSpace) -> Iterator[None]:
    outer = function_modes(space)
    space.undo.assign(space.modes, "function_modes", ())
    try:
        yield
    finally:
        space.undo.assign(space.modes, "function_modes", outer)


def dispatch_torch_function(function: Any, model: Model) -> Model:
    """Wraps a model, so that active modes and the operands' `__torch_function__` get the call first."""
    if not overridable.is_offered(function, operator_of(function) is not None):
        return model
    if overridable.is_accessor(function) and function.__name__ == "__set__":
        model = _with_plain_effects(model)
    is_binary = overridable.is_method(function) and function.__name__ in _BINARY

    def offering(space: GraphSpace, args: Sequence[VariableTracker], kwargs: Mapping[str, VariableTracker]) -> Outcome:
        found = overriders(space, (*args, *kwargs.values()))
        if not found and not has_active_mode(space):
            return model(space, args, kwargs)
        if is_binary and len(args) == 2 and not _can_be_operand(space.realise(args[1])):
            return model(space, args, kwargs)
        call: list[VariableTracker] = [TupleVariable(args)]
        if kwargs or overridable.always_passes_keywords(function):
            call.append(space.apply(dict, **kwargs))
        presented = space.literal(overridable.presented_as(function))
        classes = TupleVariable(each.cls for each in found)
        polyfill = _dispatch_binary if is_binary and len(args) == 2 else _dispatch
        return space.tail_call(polyfill, presented, TupleVariable(found), classes, *call)

    return offering


def _can_be_operand(other: VariableTracker) -> bool:
    return issubclass(other.cls.value, (int, float, complex)) or hasattr(other.cls.value, "__torch_function__")


def _dispatch(function: Any, overriders: tuple[Any, ...], classes: tuple[type, ...], *call: Any) -> Any:
    mode = None
    if _C._is_torch_function_mode_enabled():
        mode = _C._pop_torch_function_stack()
        try:
            result = mode.__torch_function__(function, classes, *call)
        finally:
            _C._push_on_torch_function_stack(mode)
        if result is not NotImplemented:
            return result
    for overrider in overriders:
        result = overrider.__torch_function__(function, classes, *call)
        if result is not NotImplemented:
            return result
    raise overridable.all_declined(function, mode, overriders)


def _dispatch_binary(*args: Any) -> Any:
    try:
        return _dispatch(*args)
    except TypeError:
        return NotImplemented


def _with_plain_effects(model: Model) -> Model:
    """Wraps a setter's model, so that the epilogue assigns with handlers off. They have been traced already."""

    def assigning(space: GraphSpace, args: Sequence[VariableTracker], kwargs: Mapping[str, VariableTracker]) -> Outcome:
        at_entry, operands = space.modes.at_entry, [space.realise(arg) for arg in args]
        is_watched = at_entry.function_modes or any(_overriding(space, operands))
        if not is_watched or not space.side_effects.is_materialised(operands[0]):
            return model(space, args, kwargs)
        space.side_effects.effect(set_function_state, ConstantVariable(ALL_DISABLED))
        outcome = model(space, args, kwargs)
        space.side_effects.effect(set_function_state, ConstantVariable(at_entry.function_state))
        return outcome

    return assigning


def accessor_model(function: Any) -> Model | None:
    """Gives the model of an attribute's `__get__` or `__set__`, which a handler calls as a function."""
    if not overridable.is_accessor(function):
        return None
    return {"__get__": GETTERS, "__set__": SETTERS}.get(function.__name__, {}).get(function.__self__)


@models_each(types.MethodWrapperType.__eq__, types.MethodWrapperType.__ne__)
def _compare_accessors(space: ReadSpace, method: Any, accessor: ConstantVariable, other: Realised) -> VariableTracker:
    if type(other) is not ConstantVariable and other.cls.value is not types.MethodWrapperType:
        return NOT_IMPLEMENTED
    return space.literal(method(accessor.value, constant_of(space, other)))


@models(_C._has_torch_function_unary, _C._has_torch_function_variadic)
def _has_torch_function(space: GraphSpace, *operands: Realised) -> VariableTracker:
    tensors = [operand for operand in operands if not isinstance(operand, SequenceVariable)]
    return boolean((operands and has_active_mode(space)) or overriders(space, tensors))


@models(_C._has_torch_function)
def _any_has_torch_function(space: GraphSpace, operands: SequenceVariable) -> VariableTracker:
    return _has_torch_function(space, *map(space.realise, items_of(space, operands)))


@models(_C._disabled_torch_function_impl)
def _call_without_subclasses(space: CallSpace, *args: VariableTracker) -> Outcome:
    return space.tail_call(_without_subclasses, *args)


def _without_subclasses(function: Any, classes: Any, args: Any = (), kwargs: Any = None) -> Any:
    with FunctionStateScope(SUBCLASSES_DISABLED):
        return function(*args, **(kwargs or {}))


@models(_C.DisableTorchFunctionSubclass)
def _disable_subclasses(space: CallSpace) -> Outcome:
    return space.tail_call(FunctionStateScope, ConstantVariable(SUBCLASSES_DISABLED))


@models(_C.DisableTorchFunction)
def _disable_all(space: CallSpace) -> Outcome:
    return space.tail_call(FunctionStateScope, ConstantVariable(ALL_DISABLED))


@models(_C._is_torch_function_enabled)
def _are_subclasses_enabled(space: GraphSpace) -> VariableTracker:
    return boolean(space.modes.read(FUNCTION_STATE) == ALL_ENABLED)


@models(_C._is_torch_function_all_disabled)
def _is_all_disabled(space: GraphSpace) -> VariableTracker:
    return boolean(space.modes.read(FUNCTION_STATE) == ALL_DISABLED)


@models(_C._is_torch_function_mode_enabled)
def _is_mode_enabled(space: GraphSpace) -> VariableTracker:
    return boolean(has_active_mode(space))


@models(_C._len_torch_function_stack)
def _count_modes(space: GraphSpace) -> VariableTracker:
    return ConstantVariable(len(function_modes(space)))


@models(_C._get_function_stack_at)
def _mode_at(space: GraphSpace, index: int) -> VariableTracker:
    if not 0 <= index < len(function_modes(space)):
        raise NotModelled
    return function_modes(space)[index]


@models(_C._push_on_torch_function_stack)
def _push_mode(space: GraphSpace, mode: ObjectVariable) -> VariableTracker:
    stack = function_modes(space)
    space.undo.assign(space.modes, "function_modes", (*stack, mode))
    return NONE


@models(_C._pop_torch_function_stack)
def _pop_mode(space: GraphSpace) -> VariableTracker:
    stack = function_modes(space)
    if not stack:
        raise NotModelled
    space.undo.assign(space.modes, "function_modes", stack[:-1])
    return stack[-1]
