"""Models of `property` and its subclasses."""

from __future__ import annotations

from typing import Any

from tracer.semantics.builtins.instances import allocated
from tracer.semantics.protocol import mappings
from tracer.semantics.protocol.fields import namespace_of, realised_field
from tracer.semantics.protocol.operators import is_identical
from tracer.semantics.registry import Realised, models, models_each
from tracer.semantics.space import CallSpace, NotModelled, ObjectSpace, Outcome, ReadSpace, WriteSpace
from tracer.support.builtin_types import has_own_doc
from tracer.variables import (
    NONE,
    ClassVariable,
    ConstantVariable,
    NativeObjectVariable,
    ObjectVariable,
    VariableTracker,
    fixed_class,
)

_DOC = ConstantVariable("__doc__")
_ACCESSORS = {property.getter: "fget", property.setter: "fset", property.deleter: "fdel"}


@models(property)
def _new_property(
    space: ReadSpace,
    /,
    fget: VariableTracker = NONE,
    fset: VariableTracker = NONE,
    fdel: VariableTracker = NONE,
    doc: VariableTracker = NONE,
) -> VariableTracker:
    return NativeObjectVariable(fixed_class(property), property, fget=fget, fset=fset, fdel=fdel, doc=doc)


@models(property.__new__)
def _new_derived_property(
    space: WriteSpace, cls: ClassVariable, /, *args: VariableTracker, **kwargs: VariableTracker
) -> VariableTracker:
    return allocated(space, ObjectVariable(cls), property.__new__)


@models(property.__init__)
def _init_derived_property(
    space: ObjectSpace, descriptor: ObjectVariable, /, *args: VariableTracker, **kwargs: VariableTracker
) -> VariableTracker:
    parts: Any = space.apply(property, *args, **kwargs).fields  # type: ignore[attr-defined]
    namespace = namespace_of(space, descriptor)
    if namespace is None or is_identical(space, parts["fget"], NONE):
        raise NotModelled
    # A property's fields can't be assigned later, so the epilogue makes and initialises the real one at this point.
    space.side_effects.effect(property.__init__, descriptor, *parts.values())
    for name in _ACCESSORS.values():
        space.undo.store(descriptor.fields, name, parts[name])
    if is_identical(space, parts["doc"], NONE):
        mappings.store(space, namespace, "__doc__", _DOC, space.apply(getattr, parts["fget"], _DOC, NONE))
    return NONE


@models_each(*_ACCESSORS)
def _with_accessor(space: CallSpace, method: Any, descriptor: ObjectVariable, function: VariableTracker) -> Outcome:
    if not descriptor.cls.fixed:
        raise NotModelled
    accessors = {name: realised_field(space, descriptor, name) for name in _ACCESSORS.values()}
    keeps_its_doc = descriptor.source is not None and space.guards.guarded_call(has_own_doc, descriptor)
    doc = space.apply(getattr, descriptor, _DOC) if keeps_its_doc else descriptor.fields.get("doc") or NONE
    return space.start_call(descriptor.cls, (*(accessors | {_ACCESSORS[method]: function}).values(), doc))


@models(property.__set_name__)  # type: ignore[attr-defined]
def _name_property(
    space: WriteSpace, descriptor: ObjectVariable, cls: VariableTracker, name: VariableTracker
) -> Outcome:
    space.side_effects.effect(property.__set_name__, descriptor, cls, name)  # type: ignore[attr-defined]
    return NONE


def _accessor(space: ReadSpace, descriptor: VariableTracker, name: str) -> VariableTracker:
    if (function := realised_field(space, descriptor, name)) is NONE:
        raise NotModelled
    return function


@models(property.__get__)
def _get_property(
    space: CallSpace, descriptor: Realised, instance: VariableTracker, cls: VariableTracker = NONE
) -> Outcome:
    if is_identical(space, instance, NONE):
        return descriptor
    return space.start_call(_accessor(space, descriptor, "fget"), (instance,))


@models(property.__set__)
def _set_property(space: CallSpace, descriptor: Realised, instance: VariableTracker, value: VariableTracker) -> Outcome:
    return space.start_call(_accessor(space, descriptor, "fset"), (instance, value))


@models(property.__delete__)
def _delete_property(space: CallSpace, descriptor: Realised, instance: VariableTracker) -> Outcome:
    return space.start_call(_accessor(space, descriptor, "fdel"), (instance,))
