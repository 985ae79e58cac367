"""Models of `object`, `type` and `SimpleNamespace`: making instances, `isinstance`, `issubclass` and the like."""

from __future__ import annotations

import _abc  # type: ignore[import-not-found]
import inspect
import types
import weakref
from typing import Any

from tracer.recording.variable_builder import is_fixed
from tracer.semantics.protocol import polyfills
from tracer.semantics.protocol.attributes import find, find_or_none, get_attribute
from tracer.semantics.protocol.classes import ancestors, inherits, is_subclass, lookup, lookup_in, set_class
from tracer.semantics.protocol.descriptors import bind, call_special, chain, stored_fields
from tracer.semantics.protocol.fields import namespace_of
from tracer.semantics.protocol.operators import is_identical, is_true, logical_not
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.protocol.values import call_in_guards
from tracer.semantics.registry import Realised, models, models_each, reads, replaces, writes
from tracer.semantics.space import NotModelled, ObjectSpace, Outcome, ReadSpace, WriteSpace
from tracer.support.builtin_types import lasting_flags
from tracer.variables import (
    NONE,
    NOT_IMPLEMENTED,
    TRUE,
    ClassVariable,
    ConstantVariable,
    Frame,
    ListVariable,
    ObjectVariable,
    TupleVariable,
    VariableTracker,
    boolean,
)

stored_fields(type, "__name__", "__qualname__", "__module__", "__doc__", "__bases__", "__mro__", "__text_signature__")


@models(type.__call__)
def instantiate(
    space: ObjectSpace, cls: ClassVariable, /, *args: VariableTracker, **kwargs: VariableTracker
) -> Outcome:
    new = space.run_to_end(bind(space, lookup(space, cls, "__new__") or NONE, None, cls))
    instance = space.realise(space.call(new, cls, *args, **kwargs))
    if not is_subclass(space, instance.cls, cls):
        return instance
    initialiser = space.run_to_end(bind(space, lookup(space, instance.cls, "__init__") or NONE, instance, instance.cls))
    outcome = space.start_call(initialiser, args, kwargs)
    return chain(space, outcome, polyfills.initialised, instance) if type(outcome) is Frame else instance


def allocator_of(cls: ClassVariable) -> Any:
    """The `__new__` in C that the class is laid out for."""
    candidates = (vars(base).get("__new__") for base in cls.value.__mro__)
    return next(new for new in candidates if isinstance(new, types.BuiltinFunctionType))


def allocated(space: WriteSpace, variable: ObjectVariable, allocator: Any) -> ObjectVariable:
    """Marks a new object with the `__new__` that made it, which must be the one that its class is laid out for."""
    cls = variable.cls
    if allocator_of(cls) is not allocator or (not cls.fixed and space.guards.guarded_call(inspect.isabstract, cls)):
        raise NotModelled
    variable.allocator = allocator
    if not cls.fixed and lookup(space, cls, "__del__") is not None:
        space.watch_lifetime(variable)
    return variable


@models(object.__new__)
def new_object(space: WriteSpace, cls: ClassVariable, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    if cls.fixed and cls.value is not object:
        raise NotModelled  # A native class with no `__new__` of its own can't be instantiated.
    if args or kwargs:
        if inherits(space, cls, "__init__", object.__init__) or not inherits(space, cls, "__new__", object.__new__):
            raise NotModelled
    return allocated(space, ObjectVariable(cls), object.__new__)


@models(object.__init__)
def init_object(space: ReadSpace, instance: Realised, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    if args or kwargs:
        cls = instance.cls
        if not inherits(space, cls, "__init__", object.__init__) or inherits(space, cls, "__new__", object.__new__):
            raise NotModelled
    return NONE


@models(types.SimpleNamespace.__new__)
def new_namespace(
    space: WriteSpace, cls: ClassVariable, /, *args: VariableTracker, **kwargs: VariableTracker
) -> Outcome:
    return allocated(space, ObjectVariable(cls), types.SimpleNamespace.__new__)


@models(types.SimpleNamespace.__init__)
def init_namespace(space: ObjectSpace, instance: ObjectVariable, /, **kwargs: VariableTracker) -> Outcome:
    return space.tail_call(dict.update, namespace_of(space, instance) or NONE, **kwargs)


@models_each(types.SimpleNamespace.__eq__, types.SimpleNamespace.__ne__)
def _compare_namespaces(space: ObjectSpace, method: Any, left: Realised, right: Realised) -> Outcome:
    if not issubclass(right.cls.value, types.SimpleNamespace):
        return NOT_IMPLEMENTED
    tables = (namespace_of(space, each) or NONE for each in (left, right))
    return space.tail_call(getattr(dict, method.__name__), *tables)


@reads(vars(object)["__class__"])
def type_of(space: ReadSpace, instance: Realised) -> VariableTracker:
    return instance.cls


@writes(vars(object)["__class__"])
def assign_class(space: WriteSpace, instance: ObjectVariable, cls: Realised) -> VariableTracker:
    """Assigns `__class__`, but only between Python classes with the same layout, where that can't fail."""
    if not isinstance(cls, ClassVariable) or cls.fixed or _layout(instance.cls.value) != _layout(cls.value):
        raise NotModelled
    space.record_mutation(instance, object.__setattr__, ConstantVariable("__class__"), cls)
    set_class(space, instance, cls)
    return NONE


def _layout(cls: type) -> tuple[Any, ...]:
    bases = [base for base in cls.__mro__ if is_fixed(base) or vars(base).get("__slots__")]
    return bases, cls.__basicsize__, cls.__dictoffset__, cls.__weakrefoffset__


@models(type.mro)
def _resolution_order(space: ReadSpace, cls: ClassVariable) -> VariableTracker:
    return ListVariable(list(ancestors(space, cls)))


@models(type.__subclasses__)
def _subclasses(space: ReadSpace, cls: ClassVariable) -> VariableTracker:
    return call_in_guards(space, type.__subclasses__, cls)


@replaces(type.__dir__)
def _names_of_class(cls: type, /) -> list[str]:
    return list({name: None for base in cls.__mro__ for name in vars(base)})


@replaces(object.__dir__)
def _names_of_instance(instance: Any, /) -> list[str]:
    return list(dict.fromkeys([*getattr(instance, "__dict__", ()), *_names_of_class(instance.__class__)]))


def names_of(instance: Any) -> list[str]:
    """The polyfill of `dir(instance)`."""
    cls: Any = type(instance)
    return sorted(cls.__dir__(instance))


def variables_of(space: ObjectSpace, instance: Realised) -> Outcome:
    if (found := find(space, instance, "__dict__")) is None:
        raise space.error(TypeError, "vars() argument must have __dict__ attribute")
    return found


@models(callable)
def is_callable(space: ReadSpace, value: Realised) -> VariableTracker:
    return boolean(lookup(space, value.cls, "__call__") is not None)


@models(object.__eq__)
def equal_objects(space: ReadSpace, left: VariableTracker, right: VariableTracker) -> VariableTracker:
    return TRUE if is_identical(space, left, right) else NOT_IMPLEMENTED


@models(object.__ne__)
def unequal_objects(space: ObjectSpace, left: Realised, right: VariableTracker) -> Outcome:
    outcome = call_special(space, lookup(space, left.cls, "__eq__") or NONE, left, right)
    if type(outcome) is Frame:
        return chain(space, outcome, polyfills.inverted)
    result = space.realise(space.run_to_end(outcome))
    return result if result is NOT_IMPLEMENTED else logical_not(space, result)


@models(*(vars(object)[name] for name in ("__lt__", "__le__", "__gt__", "__ge__")))
def unordered_objects(space: ReadSpace, left: VariableTracker, right: VariableTracker) -> VariableTracker:
    return NOT_IMPLEMENTED


def _alternatives(space: ObjectSpace, classes: VariableTracker) -> list[VariableTracker] | None:
    """The members of a tuple or union of classes, or None for anything else."""
    if isinstance(classes, TupleVariable):
        return items_of(space, classes)
    if classes.cls.value is types.UnionType:
        return items_of(space, space.realise(space.run_to_end(get_attribute(space, classes, "__args__"))))  # type: ignore[arg-type]
    return None


@models(isinstance)
def is_instance(space: ObjectSpace, instance: Realised, classes: Realised) -> VariableTracker:
    if instance.cls is classes:
        return TRUE
    if (alternatives := _alternatives(space, classes)) is not None:
        return boolean(any(is_instance(space, instance, space.realise(each)) is TRUE for each in alternatives))
    return _ask_metaclass(space, classes, "__instancecheck__", instance)


@models(issubclass)
def is_derived(space: ObjectSpace, cls: Realised, classes: Realised) -> VariableTracker:
    if (alternatives := _alternatives(space, classes)) is not None:
        return boolean(any(is_derived(space, cls, space.realise(each)) is TRUE for each in alternatives))
    return _ask_metaclass(space, classes, "__subclasscheck__", cls)


def _ask_metaclass(space: ObjectSpace, cls: VariableTracker, name: str, candidate: VariableTracker) -> VariableTracker:
    if (check := lookup(space, cls.cls, name)) is None:
        raise NotModelled
    return boolean(is_true(space, space.run_to_end(call_special(space, check, cls, candidate))))


def _claimed_classes(space: ObjectSpace, instance: VariableTracker) -> list[ClassVariable]:
    """The classes that `isinstance` tests: the real one, and any that a proxy claims through `__class__`."""
    is_intercepted = type(lookup(space, instance.cls, "__getattribute__")) is not ConstantVariable
    is_intercepted |= instance.cls.value in weakref.ProxyTypes
    if not is_intercepted and inherits(space, instance.cls, "__class__", vars(object)["__class__"]):
        return [instance.cls]
    claimed = space.realise(space.run_to_end(get_attribute(space, instance, "__class__", NONE)))
    return [instance.cls, claimed] if isinstance(claimed, ClassVariable) else [instance.cls]


@models(type.__instancecheck__)
def _has_instance(space: ObjectSpace, cls: ClassVariable, instance: Realised) -> VariableTracker:
    if is_subclass(space, instance.cls, cls):
        return TRUE
    return boolean(any(is_subclass(space, claimed, cls) for claimed in _claimed_classes(space, instance)))


@models(type.__subclasscheck__)
def _has_subclass(space: ObjectSpace, cls: ClassVariable, candidate: Realised) -> VariableTracker:
    if isinstance(candidate, ClassVariable):
        return boolean(is_subclass(space, candidate, cls))
    if find_or_none(space, candidate, "__bases__") is None:
        raise space.error(TypeError, "issubclass() arg 1 must be a class")
    raise NotModelled


@models(_abc._abc_instancecheck)
def _has_virtual_instance(space: ObjectSpace, cls: ClassVariable, instance: Realised) -> VariableTracker:
    return boolean(any(_has_virtual_subclass(space, cls, each) is TRUE for each in _claimed_classes(space, instance)))


@models(_abc._abc_subclasscheck)
def _has_virtual_subclass(space: ReadSpace, cls: ClassVariable, candidate: ClassVariable) -> VariableTracker:
    if space.changed_class_attributes and any(_has_new_methods(space, each) for each in (cls, candidate)):
        raise NotModelled  # The real check would see the classes as they were before the segment.
    try:
        return boolean(space.guards.guarded_call_once(_abc._abc_subclasscheck, cls, candidate))
    except Exception:
        raise NotModelled from None


def _has_new_methods(space: ReadSpace, cls: ClassVariable) -> bool:
    """Whether traced code has deleted an attribute of the class or an ancestor, or set one to a possible method.

    Anything but a number or a string counts as a possible method.
    """
    tables = [base.namespace for base in ancestors(space, cls) if base.namespace is not None]
    entries = (table.entries.get(name) for table in tables for name, _ in table.journal)
    return any(entry is None or space.realise(entry[1]).cls.value not in (int, float, str, bool) for entry in entries)


@reads(vars(type)["__abstractmethods__"])
def _abstract_methods(space: ReadSpace, cls: ClassVariable) -> VariableTracker:
    if cls.fixed or (found := lookup_in(space, [cls], "__abstractmethods__")) is None:
        raise space.error(AttributeError, "__abstractmethods__")
    return found


@reads(vars(type)["__flags__"])
def _flags(space: ReadSpace, cls: ClassVariable) -> VariableTracker:
    return ConstantVariable(lasting_flags(cls.value) if cls.fixed else space.guards.guarded_call(lasting_flags, cls))


@models_each(type.__or__, type.__ror__, types.UnionType.__or__, types.UnionType.__ror__)
def _union(space: ReadSpace, method: Any, cls: VariableTracker, other: VariableTracker) -> VariableTracker:
    return call_in_guards(space, method, cls, other)
