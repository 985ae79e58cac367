"""Models of the parts of `operator` that aren't operators: `itemgetter`, `methodcaller`, `countOf` and the like."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from tracer.ir.guards.sources import Computed
from tracer.recording.guard_log import source_of
from tracer.semantics.registry import models_each, replaces
from tracer.semantics.space import CallSpace, NotModelled, Outcome
from tracer.support.function_tools import arguments_of, make_accessor
from tracer.variables import (
    LazyVariable,
    NativeObjectVariable,
    ObjectVariable,
    TupleVariable,
    VariableTracker,
    fixed_class,
)


def _get_items(owner: Any, /, *keys: Any) -> Any:
    return owner[keys[0]] if len(keys) == 1 else tuple([owner[key] for key in keys])


def _get_attributes(owner: Any, /, *paths: str) -> Any:
    found = [functools.reduce(getattr, path.split("."), owner) for path in paths]
    return found[0] if len(found) == 1 else tuple(found)


def _call_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(owner, name)(*args, **kwargs)


_POLYFILLS: dict[Any, Callable[..., Any]] = {
    operator.itemgetter: _get_items,
    operator.attrgetter: _get_attributes,
    operator.methodcaller: _call_method,
}


@models_each(*_POLYFILLS)
def _new(space: CallSpace, cls: Any, /, *args: VariableTracker, **kwargs: VariableTracker) -> VariableTracker:
    names = {operator.attrgetter: args, operator.methodcaller: args[:1]}.get(cls, ())
    if not args or (kwargs and cls is not operator.methodcaller):
        raise NotModelled
    if any(space.realise(name).cls.value is not str for name in names):
        raise NotModelled
    arguments = TupleVariable([TupleVariable(args), space.apply(dict, **kwargs)])
    return NativeObjectVariable(fixed_class(cls), make_accessor, maker=fixed_class(cls), arguments=arguments)


def _access(polyfill: Callable[..., Any], owner: Any, arguments: tuple[Any, Any]) -> Any:
    return polyfill(owner, *arguments[0], **arguments[1])


@models_each(*(cls.__call__ for cls in _POLYFILLS))
def _call(space: CallSpace, method: Any, accessor: ObjectVariable, owner: VariableTracker) -> Outcome:
    arguments = accessor.fields.get("arguments")
    if arguments is None:
        source = Computed(arguments_of, (source_of(accessor),))
        arguments = accessor.fields["arguments"] = LazyVariable(source, arguments_of(accessor.value))
    return space.tail_call(_access, space.literal(_POLYFILLS[method.__objclass__]), owner, arguments)


@replaces(operator.call)
def _call_function(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


@replaces(operator.inv)
def _invert(value: Any, /) -> Any:
    return ~value


@replaces(operator.concat)
def _concatenate(left: Any, right: Any, /) -> Any:
    return _sequence(left) + right


@replaces(operator.iconcat)
def _concatenate_in_place(left: Any, right: Any, /) -> Any:
    return operator.iadd(_sequence(left), right)


def _sequence(value: Any) -> Any:
    if isinstance(value, dict) or not hasattr(type(value), "__getitem__"):
        raise TypeError(f"{type(value).__name__!r} object can't be concatenated")
    return value


@replaces(operator.countOf)
def _count_of(iterable: Iterable[Any], wanted: Any, /) -> int:
    return list(iterable).count(wanted)


@replaces(operator.indexOf)
def _index_of(iterable: Iterable[Any], wanted: Any, /) -> int:
    for index, item in enumerate(iterable):
        if item is wanted or item == wanted:
            return index
    raise ValueError("sequence.index(x): x not in sequence")
