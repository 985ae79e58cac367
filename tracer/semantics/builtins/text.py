"""Models of `str`, `repr` and formatting. A string that shows a tensor's content is deferred to the epilogue."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

import torch

from tracer import reasons
from tracer.cpython import intrinsics
from tracer.reasons import GraphBreak
from tracer.recording.guard_log import source_of
from tracer.semantics.builtins.object_reprs import describe
from tracer.semantics.protocol import mappings
from tracer.semantics.protocol.descriptors import chain
from tracer.semantics.protocol.iteration import drain_then, plain_items
from tracer.semantics.protocol.operators import special
from tracer.semantics.protocol.scalars import SCALAR_VARIABLES, compute, defer, fold
from tracer.semantics.protocol.values import apply_pure, call_in_guards, plain_value
from tracer.semantics.registry import Realised, adapt, models, models_each
from tracer.semantics.space import CallSpace, NotModelled, ObjectSpace, Outcome, ReadSpace, WriteSpace
from tracer.support.builtin_types import escape_non_ascii, holds_only_scalars, is_plain_scalar, joined
from tracer.support.objects import call_by_names
from tracer.variables import (
    BoxedVariable,
    ClassVariable,
    ConstantVariable,
    DeferredVariable,
    DictVariable,
    Frame,
    GraphScalar,
    InputScalar,
    LazyVariable,
    ListVariable,
    SnapshotVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
)
from tracer.variables.ndarray import NumpyNdarrayVariable

_EMPTY = ConstantVariable("")
_MAX_DEPTH = 3


def snapshot_for_output(
    space: WriteSpace, variable: VariableTracker, copies: dict[Any, Any] | None = None
) -> VariableTracker:
    """A snapshot of the variable, so that the epilogue shows it as it is at this point, despite later changes."""
    if type(variable) is LazyVariable and variable.resolved is None and type(variable.value) in (str, int, float, bool):
        space.guards.guarded_call(is_plain_scalar, variable)
        return variable
    variable = space.realise(variable)
    kind = variable.cls.value
    if isinstance(variable, TensorVariable):
        snapshot = SnapshotVariable(variable)
        space.side_effects.take_snapshot(snapshot)
        return snapshot
    if isinstance(variable, NumpyNdarrayVariable) and variable.source is None:
        tensor = snapshot_for_output(space, variable.fields["tensor"])  # type: ignore[arg-type]
        return NumpyNdarrayVariable(variable.cls, **{**variable.fields, "tensor": tensor})
    if isinstance(variable, NumpyNdarrayVariable) and variable.is_scalar:
        return variable
    if kind in (list, tuple, torch.Size, dict) and getattr(variable, "loaded", False):
        return _snapshot_of_container(space, variable, {} if copies is None else copies)
    if kind in (list, tuple, dict) and _is_plain(space, variable):
        return variable
    if not isinstance(variable, (*SCALAR_VARIABLES, ClassVariable, BoxedVariable)):
        space.undo.assign(space.side_effects, "shows_objects", True)
    return variable


def _snapshot_of_container(space: WriteSpace, container: Any, copies: dict[Any, Any]) -> VariableTracker:
    """A copy of the container with frozen items. `copies` is a memo, for a container that holds itself."""
    if container in copies:
        return copies[container]
    if isinstance(container, TupleVariable):
        items = [snapshot_for_output(space, item, copies) for item in container.items]
        return copies.setdefault(container, TupleVariable(items, container.cls))
    if isinstance(container, ListVariable):
        copies[container] = ListVariable([])
        copies[container].items += [snapshot_for_output(space, item, copies) for item in container.items]
    else:
        copies[container] = DictVariable()
        entries = mappings.entries_of(space, container).items()
        copies[container].entries = {
            at: (key, snapshot_for_output(space, value, copies)) for at, (key, value) in entries
        }
    return copies[container]


@models_each(str.format, str.__mod__, str.format_map)
def render(space: ObjectSpace, function: Any, /, *args: Realised, **kwargs: Realised) -> VariableTracker:
    """The model of a native function that makes a string from any objects, such as `str.format` or `list.__repr__`."""
    operands = (*args, *kwargs.values())
    if not kwargs and all(isinstance(operand, SCALAR_VARIABLES) for operand in operands):
        return compute(space, function, *args)
    if (described := describe(space, function, args, kwargs)) is not None:
        return described
    if (text := _rendered_in_prologue(space, function, args, kwargs)) is not None:
        return text
    try:
        leaves = [leaf for operand in operands for leaf in _leaves(space, operand, _MAX_DEPTH)]
        if any(isinstance(leaf, (BoxedVariable, TensorVariable, GraphScalar, DeferredVariable)) for leaf in leaves):
            raise NotModelled
        values = (
            [plain_value(space, arg) for arg in args],
            {name: plain_value(space, arg) for name, arg in kwargs.items()},
        )
    except (NotModelled, GraphBreak):
        if function.__name__ not in ("__repr__", "__str__") and space.is_catching():
            raise GraphBreak(reasons.TENSOR_VALUE, value="a string that may fail to format") from None
        frozen = [snapshot_for_output(space, operand) for operand in operands]
        return defer(space, str, call_by_names, space.literal(function), ConstantVariable(tuple(kwargs)), *frozen)
    return fold(space, function, *values)


def _rendered_in_prologue(
    space: ReadSpace, function: Any, args: tuple[VariableTracker, ...], kwargs: dict[str, VariableTracker]
) -> VariableTracker | None:
    """Has the prologue format plain data that may change, such as a shape. Gives None for constant or other data."""
    operands = (*args, *kwargs.values())
    leaves = [leaf for operand in operands for leaf in _leaves(space, operand, _MAX_DEPTH)]
    if all(type(leaf) is ConstantVariable for leaf in leaves) or not all(_is_plain(space, leaf) for leaf in leaves):
        return None
    call = map(ConstantVariable, (function, tuple(kwargs)))
    text = call_in_guards(space, call_by_names, *call, *operands)
    space.guards.presence(source_of(text), text.value)  # With other data, formatting may raise.
    return InputScalar(source_of(text), text.value)


def _leaves(space: ReadSpace, variable: VariableTracker, depth: int) -> list[VariableTracker]:
    variable = space.realise(variable)
    if depth and variable.source is None and variable.cls.value in (list, tuple, torch.Size):
        return [leaf for item in variable.items for leaf in _leaves(space, item, depth - 1)]  # type: ignore[attr-defined]
    return [variable]


def _is_plain(space: ReadSpace, leaf: VariableTracker) -> bool:
    if isinstance(leaf, (ConstantVariable, InputScalar)):
        return True
    is_unchanged = leaf.source is not None and not getattr(leaf, "changed", False)
    return (
        is_unchanged and leaf.cls.value in (list, tuple, dict) and space.guards.guarded_call(holds_only_scalars, leaf)
    )


def repr_model(method: Any) -> Any:
    """The family of models for the `__repr__` and `__str__` of native classes."""
    is_method = isinstance(method, (types.WrapperDescriptorType, types.MethodDescriptorType))
    if is_method and method.__name__ in ("__repr__", "__str__") and method.__objclass__ not in (int, float, str):
        return adapt(render, method)
    return None


@models(type.__repr__)
def _name_class(space: ReadSpace, cls: ClassVariable) -> VariableTracker:
    return ConstantVariable(space.guards.guarded_call(type.__repr__, cls))


@models(str)
def to_string(space: ObjectSpace, /, *args: Realised, **kwargs: VariableTracker) -> Outcome:
    if len(args) == 1 and not kwargs and args[0].cls.value is str:
        return args[0]
    if len(args) != 1 or kwargs or isinstance(args[0], SCALAR_VARIABLES):
        return apply_pure(space, str, args, kwargs)
    return _checked(space, special(space, str, "__str__", args[0]), "__str__")


@models(repr, object.__str__)
def represent(space: ObjectSpace, value: Realised) -> Outcome:
    if isinstance(value, SCALAR_VARIABLES):
        return compute(space, repr, value)
    return _checked(space, special(space, repr, "__repr__", value), "__repr__")


def _checked(space: CallSpace, outcome: Outcome, method: str) -> Outcome:
    if isinstance(outcome, Frame):
        return chain(space, outcome, _require_string, ConstantVariable(method))
    if not issubclass(space.realise(outcome).cls.value, str):
        raise NotModelled
    return outcome


def _require_string(attempt: Callable[[], Any], method: str) -> str:
    result = attempt()
    if isinstance(result, str):
        return result
    if method == "__format__":
        raise TypeError(f"__format__ must return a str, not {type(result).__name__}")
    raise TypeError(f"{method} returned non-string (type {type(result).__name__})")


@models(ascii)
def _represent_in_ascii(space: ObjectSpace, value: Realised) -> VariableTracker:
    return compute(space, escape_non_ascii, space.realise(space.run_to_end(represent(space, value))))


@models(format)
def _format(space: ObjectSpace, value: Realised, spec: Realised = _EMPTY) -> Outcome:
    if value.cls.value is str and type(spec) is ConstantVariable and spec.value == "":
        return value
    if isinstance(value, SCALAR_VARIABLES):
        return compute(space, format, value, spec)
    return _checked(space, special(space, format, "__format__", value, spec), "__format__")


@models_each(int.__format__, float.__format__, str.__format__)
def _format_content(space: ObjectSpace, method: Any, value: Realised, spec: str) -> Outcome:
    """Formats a number or string. With no spec, these methods call the `__str__` of a subclass."""
    if not spec and isinstance(value, BoxedVariable):
        return to_string(space, value)
    return apply_pure(space, method, (value, ConstantVariable(spec)), {})


@models(object.__format__)
def _format_object(space: ObjectSpace, value: Realised, spec: str) -> Outcome:
    if spec:
        raise NotModelled
    return to_string(space, value)


@models(str.join)
def _join(space: ObjectSpace, separator: Realised, iterable: Realised) -> Outcome:
    parts = plain_items(space, iterable)
    if parts is None:
        return drain_then(space, str.join, (separator,), iterable)
    return apply_pure(space, joined, (separator, *parts), {})


@models(intrinsics.build_string)
def _build_string(space: ReadSpace, *parts: VariableTracker) -> VariableTracker:
    return apply_pure(space, joined, (_EMPTY, *parts), {})
