"""Python's rules for getting, setting and deleting attributes.

Each `find_on_*` function is the `__getattribute__` of one kind of object, and gives None if the attribute is missing.
"""

from __future__ import annotations

import types
from types import CodeType
from typing import Any

from tracer.cpython.flow import class_slot
from tracer.cpython.slots import has_ordinary_slot
from tracer.ir.guards.sources import Entry, Literal, Namespace
from tracer.recording.variable_builder import is_constant
from tracer.semantics.protocol import mappings, polyfills
from tracer.semantics.protocol.classes import ancestors, is_error, is_subclass, lookup, lookup_in, name_of
from tracer.semantics.protocol.descriptors import bind, call_special, chain, is_data_descriptor, write_through
from tracer.semantics.protocol.fields import class_namespace, field, namespace_of, realised_field
from tracer.semantics.registry import Realised, adapt, models
from tracer.semantics.space import (
    CallSpace,
    NotModelled,
    ObjectSpace,
    Outcome,
    Raised,
    ReadSpace,
)
from tracer.variables import (
    FALSE,
    NONE,
    TRUE,
    ClassVariable,
    ConstantVariable,
    Frame,
    LazyVariable,
    SuperVariable,
    VariableTracker,
    fixed_class,
)

_CODE_FIELDS_WITHOUT_PLACE = (
    *("co_name", "co_qualname", "co_flags", "co_argcount", "co_posonlyargcount", "co_kwonlyargcount"),
    *("co_varnames", "co_freevars", "__class__"),
)


def find_on_instance(space: ObjectSpace, owner: VariableTracker, name: str) -> Outcome | None:
    cls = owner.cls
    inherited = lookup(space, cls, name)
    if inherited is None or not is_data_descriptor(space, inherited) or not lookup(space, inherited.cls, "__get__"):
        namespace = namespace_of(space, owner)
        if namespace is not None and (own := mappings.find(space, namespace, name)) is not None:
            return own
    return None if inherited is None else bind(space, inherited, owner, cls)


def find_on_class(space: ObjectSpace, cls: Any, name: str) -> Outcome | None:
    from_metaclass = lookup(space, cls.cls, name)
    if from_metaclass is None or not is_data_descriptor(space, from_metaclass):
        if (own := lookup(space, cls, name)) is not None:
            return bind(space, own, None, cls)
    return None if from_metaclass is None else bind(space, from_metaclass, cls, cls.cls)


def find_on_module(space: ObjectSpace, module: VariableTracker, name: str) -> Outcome | None:
    found = find_on_instance(space, module, name)
    if found is None and (fallback := mappings.find(space, namespace_of(space, module), "__getattr__")):  # type: ignore[arg-type]
        return space.start_call(fallback, (ConstantVariable(name),))
    return found


def find_on_method(space: ObjectSpace, method: VariableTracker, name: str) -> Outcome | None:
    if (inherited := lookup(space, method.cls, name)) is not None and name != "__doc__":
        return bind(space, inherited, method, method.cls)
    return find(space, realised_field(space, method, "__func__"), name)


def find_on_super(space: ObjectSpace, proxy: VariableTracker, name: str) -> Outcome | None:
    owner, cls = realised_field(space, proxy, "__self__"), realised_field(space, proxy, "__self_class__")
    order = ancestors(space, cls)
    found = lookup_in(space, order[order.index(realised_field(space, proxy, "__thisclass__")) + 1 :], name)
    if found is None or name == "__class__":
        return find_on_instance(space, proxy, name)
    return bind(space, found, None if owner is cls else owner, cls)


_FINDERS: dict[Any, Any] = {
    type.__getattribute__: find_on_class,
    types.ModuleType.__getattribute__: find_on_module,
    types.MethodType.__getattribute__: find_on_method,
    super.__getattribute__: find_on_super,
}


def _is_ordinary(method: Any, name: str) -> bool:
    """Whether a native `__getattribute__`, `__setattr__` or `__delattr__` behaves as that of `object` does."""
    if type(method) is not types.WrapperDescriptorType or method.__name__ != name:
        return False
    return has_ordinary_slot(method.__objclass__, name)


def _finder(method: Any) -> Any:
    if method not in _FINDERS and _is_ordinary(method, "__getattribute__"):
        _FINDERS[method] = find_on_instance
    return _FINDERS.get(method)


def find(space: ObjectSpace, owner: VariableTracker, name: str) -> Outcome | None:
    """Traces `getattr(owner, name)`. A missing attribute gives None, unless Python code raises the AttributeError."""
    if type(owner) is ConstantVariable and (found := _find_on_constant(space, owner.value, name)) is not None:
        return found
    cls = owner.cls
    getter: Any = lookup(space, cls, "__getattribute__")
    finder = _finder(getter.value) if type(getter) is ConstantVariable else None
    try:
        outcome = finder(space, owner, name) if finder else call_special(space, getter, owner, ConstantVariable(name))
    except Raised as raised:
        if not is_error(space, raised, AttributeError) or lookup(space, cls, "__getattr__") is None:
            raise
        outcome = None
    if isinstance(outcome, VariableTracker) or (fallback := lookup(space, cls, "__getattr__")) is None:
        return outcome
    if outcome is None:
        return call_special(space, fallback, owner, ConstantVariable(name))
    method = space.run_to_end(bind(space, fallback, owner, cls))
    return chain(space, outcome, polyfills.or_getattr, method, ConstantVariable(name))


def _find_on_constant(space: ReadSpace, owner: Any, name: str) -> VariableTracker | None:
    """Reads a constant's attribute with the real `getattr`, or gives None to leave it to the general rules.

    Constants have no user code behind their attributes, and `torch.ops` makes its own on first use.
    """
    if type(owner) is CodeType and name not in _CODE_FIELDS_WITHOUT_PLACE:
        space.guards.require_place(owner)
    value = getattr(owner, name, _find_on_constant)
    if is_constant(value) or (isinstance(value, (type, types.ModuleType)) and name != "__class__"):
        return space.literal(value)
    if name in getattr(owner, "__dict__", ()):  # For example, an operator's `_schema`.
        return LazyVariable(Entry(Namespace(Literal(owner)), Literal(name)), value)
    if value is _find_on_constant and hasattr(type(owner), "__getattr__"):
        raise space.error(AttributeError, f"{owner!r} has no attribute {name!r}")
    return None


def missing(space: ReadSpace, owner: VariableTracker, name: str) -> Raised:
    """The AttributeError for a missing attribute, in CPython's words."""
    if isinstance(owner, ClassVariable):
        message = f"type object {name_of(space, owner)!r} has no attribute {name!r}"
    elif issubclass(owner.cls.value, types.ModuleType):
        message = f"module {owner.value.__dict__.get('__name__')!r} has no attribute {name!r}"
    elif owner.cls.value is types.MethodType:
        return missing(space, realised_field(space, owner, "__func__"), name)
    else:
        message = f"{name_of(space, owner.cls)!r} object has no attribute {name!r}"
    raised = space.error(AttributeError, message)
    raised.exception.fields.update(name=ConstantVariable(name), obj=owner)
    return raised


@models(getattr)
def get_attribute(space: ObjectSpace, owner: Realised, name: str, default: VariableTracker | None = None) -> Outcome:
    if default is None:
        return find(space, owner, name) or _raise(missing(space, owner, name))
    found = find_or_none(space, owner, name)
    if type(found) is Frame:
        return chain(space, found, polyfills.or_if_raises, fixed_class(AttributeError), default)
    return found or default


def _raise(raised: Raised) -> Any:
    raise raised


def find_or_none(space: ObjectSpace, owner: VariableTracker, name: str) -> Outcome | None:
    try:
        return find(space, owner, name)
    except Raised as raised:
        if not is_error(space, raised, AttributeError):
            raise
        return None


@models(hasattr)
def has_attribute(space: ObjectSpace, owner: Realised, name: str) -> Outcome:
    found = find_or_none(space, owner, name)
    if type(found) is Frame:
        return chain(space, found, polyfills.succeeds)
    return FALSE if found is None else TRUE


@models(setattr)
def set_attribute(space: ObjectSpace, owner: Realised, name: VariableTracker, value: VariableTracker) -> Outcome:
    return call_special(space, lookup(space, owner.cls, "__setattr__"), owner, name, value)  # type: ignore[arg-type]


@models(delattr)
def delete_attribute(space: ObjectSpace, owner: Realised, name: VariableTracker) -> Outcome:
    return call_special(space, lookup(space, owner.cls, "__delattr__"), owner, name)  # type: ignore[arg-type]


def _get_directly(space: ObjectSpace, finder: Any, owner: Realised, name: str) -> Outcome:
    return finder(space, owner, name) or _raise(missing(space, owner, name))


def _store_on_instance(space: ObjectSpace, owner: Realised, name: str, value: VariableTracker | None = None) -> Outcome:
    """The model of `object.__setattr__`, or of `object.__delattr__` if there is no value."""
    inherited = lookup(space, owner.cls, name)
    if inherited is not None and is_data_descriptor(space, inherited):
        return write_through(space, inherited, owner, value)
    namespace, key = namespace_of(space, owner), ConstantVariable(name)
    if namespace is None or (value is None and mappings.find(space, namespace, name) is None):
        raise NotModelled  # The message differs from one Python to the next.
    if value is None:
        mappings.remove(space, namespace, name)
        space.record_mutation(namespace, dict.__delitem__, key)
    else:
        mappings.store(space, namespace, name, key, value)
        space.record_mutation(namespace, dict.__setitem__, key, value)
    return NONE


def attribute_method_model(method: Any) -> Any:
    """The family of models for the ordinary `__getattribute__`, `__setattr__` and `__delattr__` of native classes."""
    if type(method) is not types.WrapperDescriptorType:
        return None
    if (finder := _finder(method)) is not None:
        return adapt(_get_directly, finder)
    return (
        adapt(_store_on_instance)
        if _is_ordinary(method, "__setattr__") or _is_ordinary(method, "__delattr__")
        else None
    )


@models(type.__setattr__, type.__delattr__)
def _store_on_class(space: ObjectSpace, cls: ClassVariable, name: str, value: VariableTracker | None = None) -> Outcome:
    from_metaclass = lookup(space, cls.cls, name)
    if from_metaclass is not None and is_data_descriptor(space, from_metaclass):
        return write_through(space, from_metaclass, cls, value)
    namespace, key = class_namespace(space, cls), ConstantVariable(name)
    if cls.fixed or (value is None and mappings.find(space, namespace, name) is None):
        raise NotModelled
    space.undo.store(space.changed_class_attributes, name, None)
    space.guards.note_change(namespace)
    if value is None:
        mappings.remove(space, namespace, name)
        space.side_effects.effect(type.__delattr__, cls, key)
    else:
        mappings.store(space, namespace, name, key, value)
        space.side_effects.effect(type.__setattr__, cls, key, value)
    return NONE


@models(super)
def new_super(space: CallSpace, start: ClassVariable | None = None, owner: Realised | None = None) -> VariableTracker:
    if start is None:
        start, owner = _implicit_arguments(space)
    if owner is None:
        raise NotModelled
    cls = owner if isinstance(owner, ClassVariable) and is_subclass(space, owner, start) else owner.cls
    if not is_subclass(space, cls, start):
        raise NotModelled
    return SuperVariable(fixed_class(super), __thisclass__=start, __self__=owner, __self_class__=cls)


def _implicit_arguments(space: CallSpace) -> tuple[ClassVariable, VariableTracker]:
    """The class and `self` that a bare `super()` finds in its caller's frame.

    This is for a call through an alias. Where the code says `super()`, the decoder has passed them already.
    """
    frame = space.frames[-1]
    routine = frame.routine
    if (slot := class_slot(routine)) is None:
        raise NotModelled
    cls = field(space, space.realise(frame.slots[slot]), "cell_contents")
    first = field(space, space.realise(frame.slots[0]), "cell_contents") if 0 in routine.cell_slots else frame.slots[0]
    if cls is None or first is None or not isinstance(cls := space.realise(cls), ClassVariable):
        raise NotModelled
    return cls, space.realise(first)
