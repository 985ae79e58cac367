"""Pickles the parts of a segment. Values are copied, other objects go by name, and those without a name are refused."""

from __future__ import annotations

import dataclasses
import enum
import functools
import io
import marshal
import pickle
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

import torch

from tracer.cpython.decode import decode
from tracer.cpython.instructions import Routine
from tracer.disk_cache.names import NameNotFound, Unstorable, code_digest, find_again, name_for
from tracer.disk_cache.relocation import Relocation
from tracer.events import SourceSpan, is_own_file
from tracer.ir.guards.sources import Literal
from tracer.support import epilogues
from tracer.support.objects import place_of

_MUTABLE = (list, dict, set, bytearray)
_TRUSTED = frozenset({"tracer", "torch", "numpy", *sys.stdlib_module_names})
_SINGLETONS = (type(...), type(NotImplemented), torch.dtype, torch.layout, torch.memory_format, torch.qscheme)

_copied_code: weakref.WeakValueDictionary[tuple[Any, ...], types.CodeType] = weakref.WeakValueDictionary()
"""Unpickled code, so that two segments that break at the same instruction share a continuation."""


def dumps(value: Any) -> bytes:
    """Pickles a value, or raises Unstorable. Lists, dicts and sets are copied, so pass the program's to `constant`."""
    file = io.BytesIO()
    try:
        _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        raise Unstorable(f"a part of it can't be pickled: {error}") from error
    return file.getvalue()


def loads(data: bytes, relocation: Relocation | None = None) -> Any:
    """Unpickles, or raises NameNotFound. With a relocation, code and spans of source become those of this process."""
    return pickle.loads(data) if relocation is None else _Unpickler(data, relocation).load()


def constant(value: Any) -> Any:
    """What to pickle for an object that a guard or an epilogue holds. A mutable container must go by name."""
    if type(value) in _MUTABLE:
        return _ByName(value)
    if type(value) in (tuple, frozenset):
        return type(value)(map(constant, value))
    return value


def keeps_identity(value: Any) -> bool:
    return loads(dumps(constant(value))) is value


class _ByName:
    def __init__(self, value: Any) -> None:
        self.value = value


def _reduce_partial(call: functools.partial[Any]) -> tuple[Any, ...]:
    return _partial, (call.func, constant(call.args), constant(tuple(call.keywords.items())))


def _partial(function: Any, args: tuple[Any, ...], keywords: tuple[tuple[str, Any], ...]) -> Any:
    return functools.partial(function, *args, **dict(keywords))


_REDUCERS: dict[type, Callable[[Any], tuple[Any, ...]]] = {
    _ByName: lambda named: (find_again, tuple(name_for(named.value))),
    types.CodeType: lambda code: (_load_code, ((code_digest(code), *place_of(code)), marshal.dumps(code))),
    SourceSpan: lambda span: (_load_span, tuple(span)),
    Routine: lambda routine: (decode, (routine.code,)),
    Literal: lambda literal: (Literal, (None,), {**vars(literal), "value": constant(literal.value)}),
    types.MethodType: lambda method: (types.MethodType, (method.__func__, constant(method.__self__))),
    types.MethodWrapperType: lambda method: (getattr, (constant(method.__self__), method.__name__)),
    functools.partial: _reduce_partial,
}


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Chooses how to pickle an object. Pickle asks about all but the builtin scalars and containers."""
        kind = type(value)
        if kind in _REDUCERS:
            return _REDUCERS[kind](value)
        if (parts := epilogues.parts_of(value)) is not None:
            source, constants = parts
            return epilogues.compile_epilogue, (source, {name: constant(each) for name, each in constants.items()})
        if _is_own_definition(value) or _is_value(value):
            return NotImplemented
        return find_again, tuple(name_for(value))


def _package(value: Any) -> str:
    return str(value.__module__).partition(".")[0]


def _is_own_definition(value: Any) -> bool:
    """Whether this is a class or function of the tracer's. The key covers their source, so a plain name is safe."""
    is_definition = isinstance(value, (type, types.FunctionType)) and "<" not in value.__qualname__
    return is_definition and _package(value) == "tracer"


def _is_value(value: Any) -> bool:
    if type(value) is types.BuiltinFunctionType:  # A method of a value, such as `", ".join`.
        return isinstance(value.__self__, (str, bytes, int, float, tuple, frozenset))
    cls: Any = type(value)
    return not isinstance(value, (type, types.ModuleType)) and _is_value_class(cls)


@functools.lru_cache(maxsize=256)
def _is_value_class(cls: Any) -> bool:
    """Whether nothing but `is` tells an instance from its copy."""
    if _package(cls) not in _TRUSTED or issubclass(cls, (torch.Tensor, torch._ops.OperatorBase)):
        return False
    if dataclasses.is_dataclass(cls):
        return bool(vars(cls).get("__dataclass_params__") and cls.__dataclass_params__.frozen)  # type: ignore[union-attr]
    if issubclass(cls, (enum.Enum, slice, *_SINGLETONS)):
        return True
    return cls.__hash__ is not None and cls.__eq__ is not object.__eq__


def _load_code(identity: tuple[Any, ...], data: bytes) -> types.CodeType:
    return _copied_code.get(identity) or _copied_code.setdefault(identity, marshal.loads(data))


def _load_span(*fields: Any) -> SourceSpan:
    return SourceSpan(*fields)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, relocation: Relocation) -> None:
        super().__init__(io.BytesIO(data))
        self._relocation = relocation

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if found is _load_span:
            return functools.partial(_live_span, self._relocation)
        return functools.partial(_live_code, self._relocation) if found is _load_code else found


def _live_span(relocation: Relocation, *fields: Any) -> SourceSpan:
    return relocation.span(SourceSpan(*fields))


def _live_code(relocation: Relocation, identity: tuple[Any, ...], data: bytes) -> types.CodeType:
    stored = _load_code(identity, data)
    live = relocation.code(stored)
    if live is None and not is_own_file(stored.co_filename):  # The key covers the tracer's code, but not its folder.
        raise NameNotFound(stored.co_qualname)
    return live or stored
