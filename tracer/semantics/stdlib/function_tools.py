"""Models of `functools`, except for `lru_cache` and `cache`, which are in `caches.py`."""

from __future__ import annotations

import dataclasses
import functools
import operator
import reprlib
from collections.abc import Callable, Iterable
from typing import Any

from tracer.ir.guards.sources import Computed
from tracer.recording.guard_log import source_of
from tracer.semantics.builtins.callables import keywords_of
from tracer.semantics.protocol.fields import field, realised_field
from tracer.semantics.protocol.frames import closed_over, inline_callee
from tracer.semantics.protocol.iteration import all_items
from tracer.semantics.protocol.operators import COMPARISONS, is_true
from tracer.semantics.protocol.values import call_in_guards
from tracer.semantics.registry import Realised, adapt, add_model, models, replaces
from tracer.semantics.space import CallSpace, NotModelled, ObjectSpace, Outcome, ReadSpace
from tracer.support.function_tools import KeyWrapper, comparer_of, has_dict, make_partial
from tracer.variables import (
    NONE,
    LazyVariable,
    NativeObjectVariable,
    ObjectVariable,
    TupleVariable,
    VariableTracker,
    fixed_class,
)

_NOTHING = object()


@replaces(functools.reduce)
def _reduce(function: Callable[[Any, Any], Any], iterable: Iterable[Any], total: Any = _NOTHING, /) -> Any:
    for item in iterable:
        total = item if total is _NOTHING else function(total, item)
    if total is _NOTHING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


# partial


def _leading_arguments(space: ObjectSpace, partial: VariableTracker) -> list[VariableTracker]:
    leading = all_items(space, realised_field(space, partial, "args"))
    if hasattr(functools, "Placeholder") and any(each.value is functools.Placeholder for each in leading):
        raise NotModelled
    return leading


@models(functools.partial)
def _new_partial(
    space: ObjectSpace, function: Realised, /, *args: VariableTracker, **kwargs: VariableTracker
) -> Outcome:
    if function.cls.value is functools.partial and not _has_namespace(space, function):
        args = (*_leading_arguments(space, function), *args)
        kwargs = keywords_of(space, realised_field(space, function, "keywords")) | kwargs
        function = realised_field(space, function, "func")
    if not space.apply(callable, function).value:
        raise NotModelled
    keywords = space.apply(dict, **kwargs)
    return NativeObjectVariable(
        fixed_class(functools.partial), make_partial, func=function, args=TupleVariable(args), keywords=keywords
    )


def _has_namespace(space: ReadSpace, partial: Any) -> bool:
    """Whether the partial may have attributes of its own, in which case a partial that wraps it doesn't flatten it."""
    return partial.namespace is not None or (
        partial.source is not None and space.guards.guarded_call(has_dict, partial)
    )


@models(functools.partial.__call__)
def _call_partial(
    space: ObjectSpace, partial: Realised, /, *args: VariableTracker, **kwargs: VariableTracker
) -> Outcome:
    keywords = keywords_of(space, realised_field(space, partial, "keywords")) | kwargs
    return space.start_call(
        realised_field(space, partial, "func"), (*_leading_arguments(space, partial), *args), keywords
    )


# cmp_to_key


def _comparer_of(space: ReadSpace, key: ObjectVariable) -> VariableTracker:
    if "compare" not in key.fields:
        key.fields["compare"] = LazyVariable(Computed(comparer_of, (source_of(key),)), comparer_of(key.value))
    return realised_field(space, key, "compare")


@models(functools.cmp_to_key)
def _new_key(space: ReadSpace, /, mycmp: VariableTracker) -> VariableTracker:
    return NativeObjectVariable(fixed_class(KeyWrapper), functools.cmp_to_key, compare=mycmp)


@models(KeyWrapper.__call__)
def _wrap_in_key(space: ReadSpace, key: ObjectVariable, /, obj: VariableTracker) -> VariableTracker:
    wrapped = NativeObjectVariable(key.cls, functools.cmp_to_key, compare=_comparer_of(space, key))
    wrapped.fields["obj"] = obj
    return wrapped


def _compare_keys(space: CallSpace, test: Any, left: ObjectVariable, right: Realised) -> Outcome:
    operands = [field(space, key, "obj") if key.cls is left.cls else None for key in (left, right)]
    if None in operands:
        raise NotModelled
    return space.tail_call(_against_zero, space.literal(test), _comparer_of(space, left), *operands)  # type: ignore[arg-type]


def _against_zero(test: Callable[[Any, Any], Any], compare: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    return test(compare(left, right), 0)


for _test, _rule in COMPARISONS.items():
    add_model(getattr(KeyWrapper, _rule.method), adapt(_compare_keys, _test))


# singledispatch and cached_property are written in Python, around a weak cache and (in Python 3.11) a lock.


@models(functools.singledispatch(print).dispatch)
def _dispatch(space: CallSpace, cls: Realised) -> VariableTracker:
    dispatch = space.callee
    if closed_over(space, "registry").changed:
        raise NotModelled
    return call_in_guards(space, operator.call, dispatch, cls)


@models(functools.cached_property.__get__)
def _get_cached(space: ObjectSpace, descriptor: Realised, instance: Realised, cls: VariableTracker = NONE) -> Outcome:
    if instance is NONE or not instance.cls.value.__dictoffset__ or issubclass(instance.cls.value, type):
        return inline_callee(space, (descriptor, instance, cls))
    return space.tail_call(_cached_value, descriptor, instance)


def _cached_value(descriptor: Any, instance: Any) -> Any:
    namespace, name = instance.__dict__, descriptor.attrname
    if name is None:
        raise TypeError("Cannot use cached_property instance without calling __set_name__ on it.")
    if (value := namespace.get(name, _NOTHING)) is _NOTHING:
        value = namespace[name] = descriptor.func(instance)
    return value


# `recursive_repr` keeps addresses in a set, to notice a `repr` that calls itself. The model leaves that out, since
# endless recursion ends the trace anyway.

_REPR_GUARDS = [reprlib.recursive_repr(), *filter(None, [getattr(dataclasses, "_recursive_repr", None)])]


@models(*(guard(repr) for guard in _REPR_GUARDS))
def _guarded_repr(space: ObjectSpace, instance: VariableTracker) -> Outcome:
    running, function = closed_over(space, "repr_running"), closed_over(space, "user_function")
    if is_true(space, running):
        raise NotModelled
    return space.start_call(function, (instance,))
