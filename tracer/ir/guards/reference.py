"""What each source and comparison means, in plain Python. The evaluator in C is tested against this."""

from __future__ import annotations

import math
import types
from collections import OrderedDict, deque
from collections.abc import Sequence
from typing import Any

from tracer import _native
from tracer.ir.guards import sources
from tracer.ir.guards.program import Expression, compile_expression, in_order, inputs_of
from tracer.ir.guards.sources import MISSING, Literal, Source
from tracer.torch_compat.probes import call_without_torch_function, is_tensor, provided_attribute

_CONTAINERS: tuple[Any, ...] = (dict, list, tuple, set, frozenset, deque)


class Unreachable(LookupError):
    """A source has no value in this call: a step raised, or was applied to the wrong type or to MISSING."""

    def __init__(self, source: Source) -> None:
        super().__init__("the source has no value in this call")
        self.source = source


class Evaluation:
    """Evaluates sources on the values of one call, and remembers each result."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._values = values
        self._found: dict[Source, Any] = {}

    def __call__(self, root: Source) -> Any:
        for source in in_order(root, self._found.__contains__):
            try:
                self._found[source] = self._step(source)
            except Exception as error:
                raise Unreachable(source) from error
        return self._found[root]

    def _step(self, source: Source) -> Any:
        parts = inputs_of(source)
        inputs = [self._found[part] for part in parts]
        is_call = isinstance(source, sources.Computed | sources.Formula)
        if any(self._found[part] is MISSING and not (is_call and isinstance(part, Literal)) for part in parts):
            raise LookupError("an input is absent")
        match source:
            case sources.Argument(index):
                return self._values[index]
            case Literal(value):
                return value
            case sources.Attribute(_, name):
                return _attribute(inputs[0], name)
            case sources.Namespace():
                return _require(_native.instance_dict(inputs[0]), dict)
            case sources.Entry():
                return dict.get(inputs[0], inputs[1], MISSING)
            case sources.Element():
                base: Any = list if issubclass(type(inputs[0]), list) else tuple
                return base.__getitem__(_require(inputs[0], base), _require(inputs[1], int))
            case sources.TypeOf():
                return type(inputs[0])
            case sources.Inherited(_, name):
                return _native.type_lookup(inputs[0], name, MISSING)
            case sources.Computed(function):
                return (
                    call_without_torch_function(function, *inputs) if any(map(is_tensor, inputs)) else function(*inputs)
                )
        assert isinstance(source, sources.Formula)
        return compile_expression(Expression(source.expression, len(inputs)))(*inputs)


def _require(value: Any, kind: type) -> Any:
    if not issubclass(type(value), kind):
        raise TypeError(f"not a {kind.__name__}")
    return value


def _attribute(owner: Any, name: str) -> Any:
    if not is_tensor(owner):
        return _native_attribute(owner, name)
    getter = provided_attribute(name)
    return (
        call_without_torch_function(getter, owner)
        if getter
        else call_without_torch_function(_native_attribute, owner, name)
    )


def _native_attribute(owner: Any, name: str) -> Any:
    """Reads an attribute with the `__getattribute__` of the nearest base class that is written in C."""
    cls: Any = type(owner)
    while type(lookup := _native.type_lookup(cls, "__getattribute__", None)) is not types.WrapperDescriptorType:
        cls = vars(type)["__base__"].__get__(cls)
    try:
        return lookup(owner, name)
    except AttributeError:
        return MISSING
    except ValueError:
        _require(owner, types.CellType)
        return MISSING


def true_length(container: Any) -> int | None:
    return next((kind.__len__(container) for kind in _CONTAINERS if issubclass(type(container), kind)), None)


def true_keys(mapping: Any) -> tuple[Any, ...] | None:
    kinds: tuple[Any, ...] = (OrderedDict, dict)
    return next((tuple(kind.__iter__(mapping)) for kind in kinds if issubclass(type(mapping), kind)), None)


def _parts(value: Any) -> tuple[Any, ...] | None:
    """The parts by which a compound value is compared, or None for any other value. A set's order counts."""
    kinds: tuple[Any, ...] = (tuple, list, set, frozenset)
    if type(value) is slice or type(value) is range:
        return value.start, value.stop, value.step
    return next((tuple(kind.__iter__(value)) for kind in kinds if issubclass(type(value), kind)), None)


def _same_number(found: float, expected: float) -> bool:
    if math.isnan(found):
        return math.isnan(expected)
    return float.__eq__(found, expected) and math.copysign(1, found) == math.copysign(1, expected)


def exactly_equal(found: Any, expected: Any) -> bool:
    """The comparison that `predicates.Equal` describes."""
    kind = type(found)
    if found is expected or kind is not type(expected):
        return found is expected
    if issubclass(kind, float):
        return _same_number(found, expected)
    if issubclass(kind, complex):
        return _same_number(found.real, expected.real) and _same_number(found.imag, expected.imag)
    if kind is types.CodeType and found.co_filename != expected.co_filename:
        return False
    left, right = _parts(found), _parts(expected)
    if left is None or right is None:
        return bool(found == expected)
    return len(left) == len(right) and all(map(exactly_equal, left, right))
