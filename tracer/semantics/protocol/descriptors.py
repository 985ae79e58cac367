"""The descriptor protocol: binds methods to instances, and reads and writes the attributes that C code provides."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

from tracer import reasons
from tracer.cpython.flags import is_immutable
from tracer.cpython.intrinsics import qualified_type_name
from tracer.cpython.versions import UNSET_SLOT_ERROR_NAMES_MODULE
from tracer.reasons import GraphBreak
from tracer.semantics.protocol.classes import lookup, name_of
from tracer.semantics.protocol.fields import class_namespace, field, namespace_of, store_field
from tracer.semantics.protocol.scalars import SCALAR_VARIABLES, constant_of, fold
from tracer.semantics.registry import GETTERS, SETTERS
from tracer.semantics.space import (
    NO_KEYWORDS,
    CallSpace,
    NotModelled,
    ObjectSpace,
    Outcome,
    ReadSpace,
)
from tracer.support.objects import delete_slot
from tracer.variables import (
    NONE,
    ClassVariable,
    ConstantVariable,
    DictVariable,
    Frame,
    FunctionVariable,
    MethodVariable,
    NativeObjectVariable,
    ObjectVariable,
    StartedCall,
    VariableTracker,
    fixed_class,
)

_METHOD_CLASSES = {
    types.FunctionType: fixed_class(types.MethodType),
    types.MethodDescriptorType: fixed_class(types.BuiltinMethodType),
    types.WrapperDescriptorType: fixed_class(types.MethodWrapperType),
}
_FIELD_DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_STORED_FIELDS: dict[Any, VariableTracker | None] = {}


def stored_fields(cls: type, *names: str, default: VariableTracker | None = None) -> None:
    """Declares attributes of a builtin class that merely store a value. On a new object they start as `default`."""
    _STORED_FIELDS.update({vars(cls)[name]: default for name in names})


def bound_method(function: VariableTracker, owner: VariableTracker) -> ObjectVariable:
    return MethodVariable(fixed_class(types.MethodType), __func__=function, __self__=owner)


def mapping_proxy(mapping: VariableTracker) -> VariableTracker:
    return NativeObjectVariable(fixed_class(types.MappingProxyType), types.MappingProxyType, mapping=mapping)


def bind(
    space: ObjectSpace, attribute: VariableTracker, instance: VariableTracker | None, cls: ClassVariable
) -> Outcome:
    """`attribute.__get__(instance, cls)`, or the attribute itself if it is no descriptor."""
    kind = attribute.cls.value
    if kind in _METHOD_CLASSES:
        return (
            attribute
            if instance is None
            else MethodVariable(_METHOD_CLASSES[kind], __func__=attribute, __self__=instance)
        )
    if kind in _FIELD_DESCRIPTORS:
        return attribute if instance is None else _read_field(space, attribute, instance)
    if kind is types.ClassMethodDescriptorType:
        return MethodVariable(fixed_class(types.BuiltinMethodType), __func__=attribute, __self__=cls)
    if kind.__name__ == "cython_function_or_method" and kind.__module__.startswith("_cython_3"):
        return attribute if instance is None else bound_method(attribute, instance)  # It binds as a function does.
    getter = lookup(space, attribute.cls, "__get__")
    return attribute if getter is None else space.start_call(getter, (attribute, instance or NONE, cls))


def is_data_descriptor(space: ReadSpace, attribute: VariableTracker) -> bool:
    if type(attribute) is FunctionVariable:
        return False
    return bool(lookup(space, attribute.cls, "__set__") or lookup(space, attribute.cls, "__delete__"))


def call_special(
    space: ObjectSpace, method: VariableTracker, owner: VariableTracker, *args: VariableTracker
) -> Outcome:
    """Calls a method that was looked up on the owner's class."""
    if method.cls.value in _METHOD_CLASSES:
        return space.start_call(method, (owner, *args))
    return space.start_call(space.run_to_end(bind(space, method, owner, owner.cls)), args)


def chain(space: CallSpace, frame: Frame, polyfill: Callable[..., Any], *args: VariableTracker) -> Outcome:
    """Passes a frame's result on to a polyfill, with both on the interpreter's stack.

    The frame has yet to run. The polyfill gets it as a callable first argument, and calls that to get the result.
    """
    return space.tail_call(polyfill, StartedCall(frame), *args)


def _read_field(space: ObjectSpace, descriptor: VariableTracker, owner: VariableTracker) -> Outcome:
    """The `__get__` of a member or getset descriptor."""
    real, name = descriptor.value, descriptor.value.__name__
    if real in GETTERS:
        return space.get_native_attribute(real, owner)
    if name == "__dict__":
        if isinstance(owner, ClassVariable):
            return mapping_proxy(class_namespace(space, owner))
        return namespace_of(space, owner) or NONE
    if isinstance(owner, SCALAR_VARIABLES):
        return fold(space, real.__get__, [constant_of(space, owner)], NO_KEYWORDS)
    if isinstance(owner, ClassVariable) and owner.fixed:
        return space.literal(real.__get__(owner.value))
    if not _is_stored(real):
        raise GraphBreak(reasons.NATIVE_CALL, function=real.__qualname__)
    found = field(space, owner, name, descriptor) or _STORED_FIELDS.get(real)
    if found is not None:
        return found
    if owner.source is None and is_immutable(real.__objclass__):
        raise GraphBreak(reasons.NATIVE_CALL, function=real.__qualname__)
    title = (
        space.guards.guarded_call(qualified_type_name, owner.cls)
        if UNSET_SLOT_ERROR_NAMES_MODULE
        else name_of(space, owner.cls)
    )
    raise space.error(AttributeError, f"{title!r} object has no attribute {name!r}")


def _is_stored(descriptor: Any) -> bool:
    return type(descriptor) is types.MemberDescriptorType or descriptor in _STORED_FIELDS


def write_through(
    space: ObjectSpace, descriptor: VariableTracker, owner: VariableTracker, value: VariableTracker | None
) -> Outcome:
    """Traces `descriptor.__set__(owner, value)`, or `__delete__` if the value is None."""
    if descriptor.cls.value not in _FIELD_DESCRIPTORS:
        name = "__delete__" if value is None else "__set__"
        if (method := lookup(space, descriptor.cls, name)) is None:
            raise space.error(AttributeError, name)
        return call_special(space, method, descriptor, owner, *([] if value is None else [value]))
    real = descriptor.value
    if value is not None and real in SETTERS:
        return space.set_native_attribute(real, owner, value)
    is_slot = type(real) is types.MemberDescriptorType and not is_immutable(real.__objclass__)
    if not isinstance(owner, ObjectVariable):
        raise NotModelled
    if value is None:
        if not is_slot or field(space, owner, real.__name__, descriptor) is None:
            raise NotModelled
        space.undo.store(owner.fields, real.__name__, None)
        space.record_mutation(owner, delete_slot, descriptor)
    elif is_slot or real in _STORED_FIELDS:
        store_field(space, owner, real.__name__, value)
    elif (
        real.__name__ == "__dict__" and isinstance(table := space.realise(value), DictVariable) and owner.source is None
    ):
        space.undo.assign(owner, "namespace", table)
        space.record_mutation(owner, object.__setattr__, ConstantVariable("__dict__"), table)
    else:
        raise NotModelled
    return NONE
