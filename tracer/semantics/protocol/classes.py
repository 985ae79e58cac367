"""Looks up attributes, ancestors and names on classes, and guards the answers unless the class is fixed."""

from __future__ import annotations

from typing import Any

from tracer import _native
from tracer.cpython.flags import HEAP_TYPE
from tracer.ir.guards.predicates import Equal
from tracer.ir.guards.sources import MISSING, Attribute, Inherited
from tracer.recording.variable_builder import is_constant
from tracer.semantics.per_trace import once_per_trace
from tracer.semantics.protocol import mappings
from tracer.semantics.protocol.fields import class_namespace, realised_field
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.space import Raised, ReadSpace, WriteSpace
from tracer.variables import ClassVariable, ConstantVariable, ObjectVariable, TensorVariable, VariableTracker


def lookup(space: ReadSpace, cls: ClassVariable, name: str) -> VariableTracker | None:
    """Finds a name along the class's MRO, as `_PyType_Lookup` does. Gives a realised variable, unbound, or None."""
    if name in space.changed_class_attributes and not cls.fixed:
        return lookup_in(space, ancestors(space, cls), name)
    try:
        return cls.inherited[name]
    except KeyError:
        value = _native.type_lookup(cls.value, name, MISSING)
    found: VariableTracker | None
    if cls.fixed:
        found = None if value is MISSING else space.literal(value)
        if found is not None and not is_constant(value):
            return found  # Not cached: all traces share a fixed class, but this variable belongs to one trace.
    elif value is MISSING:
        found = None
        space.guards.presence(Inherited(cls.source, name), value)
    else:
        found = space.variable_builder.build(Inherited(cls.source, name), value)
    cls.inherited[name] = found
    return found


def ancestors(space: ReadSpace, cls: ClassVariable) -> list[ClassVariable]:
    """The method resolution order, starting with the class itself."""
    if cls.fixed:
        return [space.literal(each) for each in cls.value.__mro__]  # type: ignore[misc]
    return [space.realise(each) for each in items_of(space, realised_field(space, cls, "__mro__"))]  # type: ignore[misc]


def lookup_in(space: ReadSpace, classes: list[ClassVariable], name: str) -> VariableTracker | None:
    """As `lookup`, but in the namespaces of just these classes, in order."""
    for cls in classes:
        if cls.fixed:
            if name in vars(cls.value):
                return space.literal(vars(cls.value)[name])
        elif (found := mappings.find(space, class_namespace(space, cls), name)) is not None:
            return space.realise(found)
    return None


def inherits(space: ReadSpace, cls: ClassVariable, name: str, expected: Any) -> bool:
    """Whether looking up the name on the class finds exactly the native object `expected`."""
    found = lookup(space, cls, name)
    return type(found) is ConstantVariable and found.value is expected


def is_subclass(space: ReadSpace, cls: ClassVariable, base: ClassVariable) -> bool:
    """Whether `cls` inherits from `base`. A metaclass's `__subclasscheck__` isn't asked."""
    if cls is base or base.value is object:
        return True
    if cls.fixed and base.fixed:
        return base.value in cls.value.__mro__
    return space.guards.guarded_call_once(type.__subclasscheck__, base, cls)


def is_error(space: ReadSpace, raised: Raised, kind: type) -> bool:
    return is_subclass(space, raised.exception.cls, space.literal(kind))  # type: ignore[arg-type]


def name_of(space: ReadSpace, cls: ClassVariable) -> str:
    """The class's name as CPython's error messages give it."""
    kind = cls.value
    if cls.fixed:
        is_static = not kind.__flags__ & HEAP_TYPE
        return f"{kind.__module__}.{kind.__name__}" if is_static and kind.__module__ != "builtins" else kind.__name__
    return _guarded_name(space, cls)


@once_per_trace
def _guarded_name(space: ReadSpace, cls: ClassVariable) -> str:
    space.guards.add(Equal(Attribute(cls.source, "__name__"), cls.value.__name__))
    return cls.value.__name__


def set_class(space: WriteSpace, instance: ObjectVariable, cls: ClassVariable) -> None:
    """Gives the variable another class. A tensor's tracker changes with it, just as the real object does."""
    space.undo.assign(instance, "_cls", cls)
    if isinstance(instance, TensorVariable):
        space.undo.assign(instance, "__class__", TensorVariable.tracker_for(cls))
