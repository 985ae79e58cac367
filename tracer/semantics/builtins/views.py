"""Models of iteration over dicts, of their `keys`, `values` and `items` views, and of mapping proxies."""

from __future__ import annotations

import itertools
import operator
import types
from collections import OrderedDict
from typing import Any

from tracer.ir.guards.sources import Computed
from tracer.recording.guard_log import source_of
from tracer.semantics.builtins.dicts import dict_methods
from tracer.semantics.protocol.descriptors import mapping_proxy
from tracer.semantics.protocol.fields import realised_field
from tracer.semantics.protocol.iteration import CONTAINER_ITERATORS, start_on_dict
from tracer.semantics.registry import Realised, adapt, add_model, models, models_each, reads, replaces
from tracer.semantics.space import CallSpace, Outcome, ReadSpace
from tracer.support.objects import mapping_of
from tracer.variables import (
    NOT_IMPLEMENTED,
    ConstantVariable,
    DictVariable,
    LazyVariable,
    NativeObjectVariable,
    ObjectVariable,
    VariableTracker,
    fixed_class,
)

_VIEWS = {type(getattr(base(), name)()): name for base in (dict, OrderedDict) for name in ("keys", "values", "items")}
_SET_LIKE: list[Any] = [type({}.keys()), type({}.items())]
_SET_OPERATORS = ("and", "or", "sub", "xor", "eq", "ne", "lt", "le", "gt", "ge")


@models(mapping_of)
def _viewed_mapping(space: ReadSpace, view: ObjectVariable) -> Any:
    if "mapping" not in view.fields:
        view.fields["mapping"] = LazyVariable(Computed(mapping_of, (source_of(view),)), mapping_of(view.value))
    return realised_field(space, view, "mapping")


@models_each(*dict_methods("keys", "values", "items"))
def _new_view(space: ReadSpace, method: Any, mapping: DictVariable) -> VariableTracker:
    kind: type = type(method(method.__objclass__()))
    return NativeObjectVariable(fixed_class(kind), method, mapping=mapping)


@models_each(*dict_methods("__iter__", "__reversed__"))
def _iterate(space: ReadSpace, method: Any, mapping: DictVariable) -> VariableTracker:
    return start_on_dict(space, mapping, "keys", method.__name__ == "__reversed__")


@models_each(*(view.__iter__ for view in _VIEWS), *(view.__reversed__ for view in _VIEWS))
def _iterate_view(space: ReadSpace, method: Any, view: ObjectVariable) -> VariableTracker:
    return start_on_dict(space, _viewed_mapping(space, view), _VIEWS[view.cls.value], method.__name__ == "__reversed__")


@models(*{view.__len__ for view in _VIEWS})
def _length_of_view(space: CallSpace, view: ObjectVariable) -> VariableTracker:
    return space.apply(dict.__len__, _viewed_mapping(space, view))


@models(type({}.keys()).__contains__)
def _has_key(space: CallSpace, view: ObjectVariable, key: VariableTracker) -> VariableTracker:
    return space.apply(dict.__contains__, _viewed_mapping(space, view), key)


@replaces(type({}.items()).__contains__)
def _has_item(view: Any, item: Any, /) -> bool:
    if not isinstance(item, tuple) or len(item) != 2 or not dict.__contains__(mapping_of(view), item[0]):
        return False
    value = dict.__getitem__(mapping_of(view), item[0])
    return value is item[1] or bool(value == item[1])


def _as_sets(space: CallSpace, function: Any, is_reflected: bool, view: ObjectVariable, other: Realised) -> Outcome:
    is_comparison = function not in (operator.and_, operator.or_, operator.sub, operator.xor)
    if is_comparison and not issubclass(other.cls.value, (set, frozenset, *_SET_LIKE)):
        return NOT_IMPLEMENTED
    if is_comparison:
        return space.tail_call(_compare_as_sets, space.literal(function), view, other)
    operands = [space.apply(set, view), space.apply(set, other)]
    return space.tail_call(function, *(reversed(operands) if is_reflected else operands))


def _compare_as_sets(test: Any, view: Any, other: Any) -> bool:
    """Compares a view with a set or view. No set is made of the items, since they need not be hashable."""
    if test is operator.ne:
        return not _compare_as_sets(operator.eq, view, other)
    smaller, larger = (other, view) if test in (operator.gt, operator.ge) else (view, other)
    return test(len(view), len(other)) and all(item in larger for item in smaller)


for _view in _VIEWS:
    CONTAINER_ITERATORS.add(_view.__iter__)
for _view, _name, _prefix in itertools.product(_SET_LIKE, _SET_OPERATORS, ("", "r")):
    if (_method := vars(_view).get(f"__{_prefix}{_name}__")) is not None:
        add_model(_method, adapt(_as_sets, getattr(operator, f"__{_name}__"), bool(_prefix)))


@replaces(*(view.isdisjoint for view in _SET_LIKE))
def _is_disjoint(view: Any, other: Any, /) -> bool:
    return not any(item in view for item in other)


@reads(*(vars(view)["mapping"] for view in _VIEWS if "mapping" in vars(view)))
def _proxy_of_view(space: ReadSpace, view: ObjectVariable) -> VariableTracker:
    return _new_proxy(space, _viewed_mapping(space, view))


@models(types.MappingProxyType)
def _new_proxy(space: ReadSpace, mapping: DictVariable) -> VariableTracker:
    return mapping_proxy(mapping)


_PROXIED = (
    "__getitem__",
    "__contains__",
    "__len__",
    "__iter__",
    "__reversed__",
    "get",
    "keys",
    "values",
    "items",
    "copy",
    "__or__",
    "__ror__",
    "__eq__",
    "__ne__",
)


@models_each(*(vars(types.MappingProxyType)[name] for name in _PROXIED))
def _through_proxy(space: CallSpace, method: Any, proxy: ObjectVariable, *args: VariableTracker) -> Outcome:
    return space.start_call(
        space.apply(getattr, _viewed_mapping(space, proxy), ConstantVariable(method.__name__)), args
    )
