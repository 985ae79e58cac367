"""Reads and writes an object's state: its fields, which C code keeps (slots, a cell's content), and its `__dict__`."""

from __future__ import annotations

import weakref
from typing import Any

from tracer import _native
from tracer.ir.guards.predicates import Equal
from tracer.ir.guards.sources import MISSING, Attribute, Computed, Literal, Namespace, Source
from tracer.semantics.space import ReadSpace, WriteSpace
from tracer.support.objects import class_dict, read_slot, set_field
from tracer.variables import (
    ClassVariable,
    ConstantVariable,
    DictVariable,
    LazyVariable,
    ObjectVariable,
    VariableTracker,
)


def field(space: ReadSpace, owner: Any, name: str, descriptor: VariableTracker | None = None) -> VariableTracker | None:
    """Reads a field, or gives None if it is unset. Pass the descriptor if the owner's class may intercept the name."""
    if name in owner.fields or owner.source is None:
        return owner.fields.get(name)
    source: Source
    if descriptor is None or owner.cls.fixed:
        source = Attribute(owner.source, name)
        try:
            value = getattr(owner.value, name)
        except (AttributeError, ValueError):
            value = MISSING
    else:
        source = Computed(read_slot, (descriptor.source or Literal(descriptor.value), owner.source))
        value = read_slot(descriptor.value, owner.value)
    # A field that can't be unset needs no guard on its presence.
    is_set = space.guards.presence(source, value) if value is MISSING or not name.startswith("__") else True
    owner.fields[name] = LazyVariable(source, value) if is_set else None
    return owner.fields[name]


def realised_field(space: ReadSpace, owner: VariableTracker, name: str) -> Any:
    """Reads and realises a field that is always set."""
    found = owner.fields.get(name) or field(space, owner, name)  # type: ignore[attr-defined]
    assert found is not None, name
    return space.realise(found)


def store_field(space: WriteSpace, owner: ObjectVariable, name: str, value: VariableTracker) -> None:
    space.undo.store(owner.fields, name, value)
    space.record_mutation(owner, set_field, ConstantVariable(name), value)


def namespace_of(space: WriteSpace, owner: VariableTracker) -> DictVariable | None:
    """The `__dict__` of an instance, if it has one."""
    if not isinstance(owner, ObjectVariable):
        return None
    if owner.namespace is None:
        cls = owner.cls
        if not cls.value.__dictoffset__:
            if not cls.fixed:
                space.guards.add(Equal(Attribute(cls.source, "__dictoffset__"), 0))
            return None
        if owner.source is not None:
            owner.namespace = space.variable_builder.build(Namespace(owner.source), _native.instance_dict(owner.value))
        else:
            namespace = DictVariable()
            namespace.owner = weakref.ref(owner)
            space.undo.assign(owner, "namespace", namespace)
            if space.side_effects.is_materialised(owner):
                space.side_effects.bind(namespace, space.side_effects.call(_native.instance_dict, owner))
    return owner.namespace


def class_namespace(space: ReadSpace, cls: ClassVariable) -> DictVariable:
    """The class's own `__dict__`, without what it inherits."""
    if cls.fixed:
        return space.literal(class_dict(cls.value))  # type: ignore[return-value]
    if cls.namespace is None:
        cls.namespace = space.variable_builder.build(Computed(class_dict, (cls.source,)), class_dict(cls.value))
    return cls.namespace
