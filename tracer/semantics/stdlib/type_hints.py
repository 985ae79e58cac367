"""Models of `list[int]`, `Optional[Tensor]` and the like. Guards make the real hint, and only if something uses it."""

from __future__ import annotations

import operator
import types
import typing
from typing import Any

from tracer.semantics.protocol import mappings
from tracer.semantics.protocol.attributes import missing
from tracer.semantics.protocol.classes import name_of
from tracer.semantics.protocol.fields import class_namespace
from tracer.semantics.protocol.values import call_in_guards
from tracer.semantics.registry import Realised, adapt, models, models_each, reads
from tracer.semantics.space import CallSpace, NotModelled, Outcome, ReadSpace
from tracer.support.stdlib import annotations_of
from tracer.variables import ClassVariable, ConstantVariable, DictVariable, VariableTracker


@models(typing._tp_cache(print))  # type: ignore[attr-defined]
def _subscript(space: CallSpace, *args: VariableTracker) -> VariableTracker:
    """The model of the wrapper that `typing._tp_cache` makes. All that `typing` does for a subscript runs inside it."""
    return call_in_guards(space, operator.call, space.callee, *args)


@models_each(
    types.GenericAlias.__new__, types.GenericAlias.__getitem__, types.GenericAlias.__or__, types.GenericAlias.__ror__
)
def _make_alias(space: ReadSpace, function: Any, *args: VariableTracker) -> VariableTracker:
    return call_in_guards(space, function, *args)


def subscript_model(method: Any) -> Any:
    """The family of models for the `__class_getitem__` of native classes."""
    is_native = isinstance(method, types.ClassMethodDescriptorType)
    return adapt(_make_alias, method) if is_native and method.__name__ == "__class_getitem__" else None


@reads(vars(type)["__annotations__"])
def _annotations_of_class(space: ReadSpace, cls: ClassVariable) -> VariableTracker:
    if cls.fixed:
        raise space.error(AttributeError, f"type object {name_of(space, cls)!r} has no attribute '__annotations__'")
    if (own := mappings.find(space, class_namespace(space, cls), "__annotations__")) is not None:
        if isinstance(space.realise(own), DictVariable):
            return own
    if "__annotate_func__" in space.changed_class_attributes:
        raise NotModelled
    return call_in_guards(space, annotations_of, cls)


@models(types.UnionType.__getattribute__)
def _attribute_of_union(space: ReadSpace, union: Realised, name: str) -> Outcome:
    if not hasattr(types.UnionType, name):
        raise missing(space, union, name)
    return call_in_guards(space, getattr, union, ConstantVariable(name))


@models(types.GenericAlias.__getattribute__)
def _attribute_of_alias(space: CallSpace, alias: Realised, name: str) -> Outcome:
    if name in ("__origin__", "__args__", "__parameters__", "__class__"):
        return call_in_guards(space, getattr, alias, ConstantVariable(name))
    if name.startswith("__") and name not in ("__name__", "__qualname__", "__module__"):
        raise NotModelled  # Which of these an alias forwards to its class differs from one Python to the next.
    return space.tail_call(getattr, _attribute_of_alias(space, alias, "__origin__"), ConstantVariable(name))  # type: ignore[arg-type]


@models(types.GenericAlias.__call__)
def _call_alias(space: CallSpace, alias: Realised, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    return space.tail_call(_instantiate, alias, *args, **kwargs)


def _instantiate(alias: Any, /, *args: Any, **kwargs: Any) -> Any:
    instance = alias.__origin__(*args, **kwargs)
    if hasattr(instance, "__dict__"):
        instance.__orig_class__ = alias
    return instance
