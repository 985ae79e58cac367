"""Models of functions, methods, cells, `staticmethod` and `classmethod`."""

from __future__ import annotations

import types
from typing import Any

from tracer.cpython.intrinsics import make_function
from tracer.ir.guards.predicates import Equal
from tracer.ir.guards.sources import Attribute
from tracer.semantics.protocol import mappings
from tracer.semantics.protocol.classes import ancestors, is_subclass, lookup, lookup_in, name_of
from tracer.semantics.protocol.descriptors import bind, bound_method, stored_fields, write_through
from tracer.semantics.protocol.fields import field, realised_field, store_field
from tracer.semantics.protocol.frames import code_of
from tracer.semantics.protocol.iteration import all_items
from tracer.semantics.protocol.operators import is_identical
from tracer.semantics.protocol.scalars import wrap
from tracer.semantics.protocol.values import call_in_guards
from tracer.semantics.registry import Realised, models, models_each, reads, replaces
from tracer.semantics.space import CallSpace, NotModelled, ObjectSpace, Outcome, ReadSpace
from tracer.variables import (
    NONE,
    NOT_IMPLEMENTED,
    ConstantVariable,
    DictVariable,
    FunctionVariable,
    NativeObjectVariable,
    ObjectVariable,
    TupleVariable,
    VariableTracker,
    boolean,
    fixed_class,
)

_FUNCTION = vars(types.FunctionType)
stored_fields(
    types.FunctionType, "__code__", "__defaults__", "__kwdefaults__", "__name__", "__qualname__", "__module__"
)
stored_fields(types.FunctionType, "__doc__", "__annotations__", *{"__type_params__", "__annotate__"} & _FUNCTION.keys())
stored_fields(types.CellType, "cell_contents")
stored_fields(types.BuiltinFunctionType, "__self__", "__qualname__")


@models(types.FunctionType)
def _new_function(
    space: ObjectSpace,
    /,
    code: ConstantVariable,
    globals: DictVariable,
    name: Realised = NONE,
    argdefs: Realised = NONE,
    closure: Realised = NONE,
) -> VariableTracker:
    cells = [] if closure is NONE else [space.realise(cell).cls.value for cell in all_items(space, closure)]
    if code.cls.value is not types.CodeType or cells != [types.CellType] * len(code.value.co_freevars):
        raise NotModelled
    if any(part is not NONE and part.cls.value is not kind for part, kind in ((name, str), (argdefs, tuple))):
        raise NotModelled
    function: Any = space.apply(make_function, code, globals, argdefs, NONE, NONE, closure)
    if name is not NONE:
        function.fields["__name__"] = name
    return function


def _initial_attribute(space: ObjectSpace, function: FunctionVariable, name: str) -> VariableTracker:
    """The value that an attribute such as `__name__` starts with, on a function that traced code has made."""
    code = code_of(space, function)
    if name == "__module__":
        return mappings.find(space, realised_field(space, function, "__globals__"), "__name__") or NONE
    if name != "__annotations__":
        return wrap(space, getattr(types.FunctionType(code, {}, closure=_cells_for(code)), name))
    pairs = function.fields["annotations"] or NONE
    if isinstance(pairs, FunctionVariable):
        return space.call(pairs, ConstantVariable(1))
    items = [] if pairs is NONE else all_items(space, pairs)
    return space.apply(dict, TupleVariable(map(TupleVariable, zip(items[::2], items[1::2], strict=True))))


def _cells_for(code: types.CodeType) -> tuple[types.CellType, ...]:
    return tuple(types.CellType() for _ in code.co_freevars)


def function_field(space: ObjectSpace, function: FunctionVariable, name: str) -> VariableTracker:
    found = field(space, function, name)
    if found is None and name == "__annotate__":
        return function.fields["annotations"] or NONE
    if found is None and name == "__annotations__":  # The dict is stored, since the program may change it.
        store_field(space, function, name, found := _initial_attribute(space, function, name))
    return found or _initial_attribute(space, function, name)


def _register_reader(name: str) -> None:
    @reads(_FUNCTION[name])
    def read(space: ObjectSpace, function: FunctionVariable) -> VariableTracker:
        return function_field(space, function, name)


for _name in {
    "__name__",
    "__qualname__",
    "__module__",
    "__doc__",
    "__annotations__",
    "__type_params__",
    "__annotate__",
}:
    if _name in _FUNCTION:
        _register_reader(_name)


def _instance_or_none(space: ReadSpace, instance: VariableTracker) -> VariableTracker | None:
    return None if is_identical(space, instance, NONE) else instance


@models(
    *(types.FunctionType.__get__, types.MethodDescriptorType.__get__, types.WrapperDescriptorType.__get__),
    *(types.MemberDescriptorType.__get__, types.GetSetDescriptorType.__get__),
)
def _get_explicitly(space: ObjectSpace, descriptor: Realised, instance: Realised, cls: Realised = NONE) -> Outcome:
    if instance is not NONE:
        _check_applies(space, descriptor, instance)
    return bind(space, descriptor, _instance_or_none(space, instance), instance.cls)


def _check_applies(space: ReadSpace, descriptor: VariableTracker, instance: VariableTracker) -> None:
    if type(descriptor) is not FunctionVariable:
        owner: Any = space.realise(call_in_guards(space, getattr, descriptor, ConstantVariable("__objclass__")))
        if not is_subclass(space, instance.cls, owner):
            names = descriptor.value.__name__, name_of(space, owner), name_of(space, instance.cls)
            raise space.error(
                TypeError, "descriptor {!r} for {!r} objects doesn't apply to a {!r} object".format(*names)
            )


@models(types.MemberDescriptorType.__set__, types.GetSetDescriptorType.__set__)
def _set_explicitly(space: ObjectSpace, descriptor: Realised, instance: Realised, value: VariableTracker) -> Outcome:
    _check_applies(space, descriptor, instance)
    return write_through(space, descriptor, instance, value)


@reads(vars(types.BuiltinMethodType)["__name__"], vars(types.MethodWrapperType)["__name__"])
def _name_of_native_method(space: ReadSpace, method: Realised) -> Outcome:
    if (function := getattr(method, "fields", {}).get("__func__")) is not None:
        return ConstantVariable(function.value.__name__)
    return call_in_guards(space, getattr, method, ConstantVariable("__name__"))


@models(types.MethodType)
def _new_method(space: ReadSpace, function: Realised, owner: VariableTracker) -> VariableTracker:
    if lookup(space, function.cls, "__call__") is None or is_identical(space, owner, NONE):
        raise NotModelled
    return bound_method(function, owner)


@replaces(types.MethodType.__hash__)
def _hash_method(method: Any, /) -> int:
    return object.__hash__(method.__self__) ^ hash(method.__func__)


@models_each(types.MethodType.__eq__, types.MethodType.__ne__)
def _compare_methods(space: ReadSpace, method: Any, left: Realised, right: Realised) -> VariableTracker:
    if left.cls is not right.cls:
        return NOT_IMPLEMENTED
    parts = ([realised_field(space, method, name) for method in (left, right)] for name in ("__func__", "__self__"))
    return boolean(all(is_identical(space, *pair) for pair in parts) == (method is types.MethodType.__eq__))


@models(types.BuiltinMethodType.__call__, types.MethodWrapperType.__call__)
def _call_method_from_outside(
    space: CallSpace, method: ObjectVariable, /, *args: VariableTracker, **kwargs: VariableTracker
) -> Outcome:
    """Calls a native method that was bound before the segment began, as by `append = items.append`."""
    owner, name = realised_field(space, method, "__self__"), method.value.__name__
    space.guards.add(Equal(Attribute(method.source, "__name__"), name))  # type: ignore[arg-type]
    for cls in ancestors(space, owner.cls):
        descriptor = vars(cls.value).get(name)
        if isinstance(descriptor, (types.MethodDescriptorType, types.WrapperDescriptorType)):
            if descriptor.__get__(method.value.__self__, cls.value) == method.value:
                return space.start_call(lookup_in(space, [cls], name) or NONE, (owner, *args), kwargs)
    raise NotModelled


@models_each(staticmethod, classmethod)
def _new_wrapper(space: CallSpace, cls: Any, function: VariableTracker) -> Outcome:
    return space.tail_call(_named_like, NativeObjectVariable(fixed_class(cls), cls, __func__=function), function)


_COPIED_NAMES = tuple(vars(staticmethod(_get_explicitly)))


def _named_like(wrapper: Any, function: Any) -> Any:
    for name in _COPIED_NAMES:
        if hasattr(function, name):
            setattr(wrapper, name, getattr(function, name))
    return wrapper


@reads(vars(staticmethod)["__wrapped__"], vars(classmethod)["__wrapped__"])
def _wrapped(space: ReadSpace, wrapper: Realised) -> VariableTracker:
    return realised_field(space, wrapper, "__func__")


@models(staticmethod.__get__)
def _get_static(
    space: ReadSpace, wrapper: Realised, instance: VariableTracker, cls: VariableTracker = NONE
) -> VariableTracker:
    return realised_field(space, wrapper, "__func__")


@models(staticmethod.__call__)
def _call_static(space: CallSpace, wrapper: Realised, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    return space.start_call(realised_field(space, wrapper, "__func__"), args, kwargs)


@models(classmethod.__get__)
def _get_for_class(
    space: ReadSpace, wrapper: Realised, instance: VariableTracker, cls: Realised = NONE
) -> VariableTracker:
    function = realised_field(space, wrapper, "__func__")
    if function.cls.value is property:
        raise NotModelled  # Only some Pythons let `classmethod` wrap a property.
    return bound_method(function, space.realise(instance).cls if cls is NONE else cls)


def keywords_of(space: ReadSpace, mapping: DictVariable) -> dict[str, VariableTracker]:
    keywords: dict[Any, VariableTracker] = {key: entry[1] for key, entry in mappings.entries_of(space, mapping).items()}
    if not all(type(name) is str for name in keywords):
        raise space.error(TypeError, "keywords must be strings")
    return keywords
