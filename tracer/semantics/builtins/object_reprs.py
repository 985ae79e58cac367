"""Traces the formatting of objects whose `__str__`, `__repr__` or `__format__` is written in Python.

That code may raise or change things, and the string may be needed at once, so it is traced rather than deferred.
"""

from __future__ import annotations

import _string  # type: ignore[import-not-found]
import re
import string
from collections.abc import Mapping, Sequence
from typing import Any

from tracer import reasons
from tracer.reasons import GraphBreak
from tracer.semantics.per_trace import PerTrace
from tracer.semantics.protocol import mappings
from tracer.semantics.protocol.classes import lookup
from tracer.semantics.protocol.scalars import wrap
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.registry import models
from tracer.semantics.space import CallSpace, NotModelled, Raised, ReadSpace
from tracer.variables import (
    BoxedVariable,
    ConstantVariable,
    DictVariable,
    FunctionVariable,
    LazyVariable,
    ObjectVariable,
    SequenceVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
)

_CONVERSION = re.compile(r"%[-#0 +]*\d*(?:\.\d+)?(.)")
_FORMATTER = string.Formatter()
_IN_PROGRESS = PerTrace[set[VariableTracker]](set)
"""The containers whose `repr` is being traced, to notice one that holds itself."""


def has_python_repr(space: ReadSpace, variable: VariableTracker) -> bool:
    """Whether formatting the object may run the program's code. A subclass of `int`, `float` or `str` always counts."""
    if type(variable) is LazyVariable and type(variable.value) in (str, int, float):
        return False
    variable = space.realise(variable)
    if not isinstance(variable, ObjectVariable) or isinstance(variable, TensorVariable) or variable.cls.fixed:
        return False
    methods = (lookup(space, variable.cls, name) for name in ("__str__", "__repr__", "__format__"))
    return isinstance(variable, BoxedVariable) or any(type(method) is FunctionVariable for method in methods)


def describe(
    space: CallSpace, function: Any, args: Sequence[VariableTracker], kwargs: Mapping[str, VariableTracker]
) -> VariableTracker | None:
    """Traces `str.format`, `%` or a container's `repr`. Gives None if that needs none of the program's code."""
    try:
        if function is str.format and any(has_python_repr(space, each) for each in (*args[1:], *kwargs.values())):
            return space.apply(_format, args[0], TupleVariable(args[1:]), space.apply(dict, **kwargs))
        if function is str.__mod__ and len(args) == 2 and type(args[0]) is ConstantVariable:
            return _interpolate(space, args[0].value, args[1])
        if function in _REPRESENTATIONS and any(has_python_repr(space, each) for each in _parts(space, args[0])):
            return _represent(space, function, args[0])
    except Raised:
        raise NotModelled from None  # The real function words its own errors.
    return None


def _format(template: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    return _FORMATTER.vformat(template, args, kwargs)


@models(_string.formatter_parser)
def _parse_template(space: ReadSpace, template: str) -> VariableTracker:
    try:
        return wrap(space, list(_string.formatter_parser(template)))
    except ValueError:
        raise NotModelled from None


@models(_string.formatter_field_name_split)
def _parse_field(space: ReadSpace, name: str) -> VariableTracker:
    try:
        first, rest = _string.formatter_field_name_split(name)
        return wrap(space, (first, list(rest)))
    except ValueError:
        raise NotModelled from None


def _interpolate(space: CallSpace, template: str, operand: VariableTracker) -> VariableTracker | None:
    """Traces `template % operand`, first making strings of the objects under `%s` and `%r` that need Python code."""
    values = list(items_of(space, operand)) if isinstance(operand, TupleVariable) else [operand]
    places = [match for match in _CONVERSION.finditer(template) if match[1] != "%"]
    if len(places) != len(values) or any(match[1] in "(*" for match in places):
        return None
    chosen = [at for at, match in enumerate(places) if match[1] in "sr" and has_python_repr(space, values[at])]
    letters = list(template)
    for at in chosen:
        values[at] = space.apply(str.__str__, space.apply(str if places[at][1] == "s" else repr, values[at]))
        letters[places[at].start(1)] = "s"
    return space.apply(str.__mod__, ConstantVariable("".join(letters)), TupleVariable(values)) if chosen else None


def _parts(space: ReadSpace, container: VariableTracker) -> list[VariableTracker]:
    """The container's items, as far as the trace knows them. Showing one from outside shouldn't guard all it holds."""
    if isinstance(container, SequenceVariable):
        return list(container.items)
    if isinstance(container, DictVariable) and container.loaded:
        return [part for entry in mappings.entries_of(space, container).values() for part in entry]
    return []


def _represent(space: CallSpace, function: Any, container: VariableTracker) -> VariableTracker:
    in_progress = _IN_PROGRESS.of(space)
    if container in in_progress:
        stop = GraphBreak(reasons.UNSUPPORTED_ARGUMENTS, function="repr", arguments="a container that holds itself")
        stop.skips_callees = True  # A traced callback wouldn't know which containers are being shown.
        raise stop
    in_progress.add(container)
    try:
        return space.apply(_REPRESENTATIONS[function], container)
    finally:
        in_progress.remove(container)


def _represent_list(items: list[Any]) -> str:
    return "[" + ", ".join(map(repr, list.__iter__(items))) + "]"


def _represent_tuple(items: tuple[Any, ...]) -> str:
    return "(" + ", ".join(map(repr, tuple.__iter__(items))) + (",)" if tuple.__len__(items) == 1 else ")")


def _represent_dict(mapping: dict[Any, Any]) -> str:
    return "{" + ", ".join(f"{key!r}: {value!r}" for key, value in dict.items(mapping)) + "}"


_REPRESENTATIONS: dict[Any, Any] = {
    list.__repr__: _represent_list,
    tuple.__repr__: _represent_tuple,
    dict.__repr__: _represent_dict,
}
