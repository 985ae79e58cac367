"""What guards and epilogues call to read, make and change objects where Python has no plain attribute or call."""

from __future__ import annotations

import gc
import types
from collections import OrderedDict
from collections.abc import Callable
from types import CodeType, TracebackType
from typing import Any

from tracer.cpython.decode import decode
from tracer.cpython.frames import new_traceback
from tracer.ir.guards.sources import MISSING


def mapping_of(view: Any) -> Any:
    """The mapping behind a dict view or a mapping proxy."""
    return gc.get_referents(view)[0]


def class_dict(cls: type) -> dict[str, Any]:
    return mapping_of(type.__dict__["__dict__"].__get__(cls))


def read_slot(descriptor: Any, owner: Any) -> Any:
    try:
        return descriptor.__get__(owner)
    except AttributeError:
        return MISSING


def keys_of(mapping: dict[Any, Any]) -> list[Any]:
    return list(OrderedDict.keys(mapping) if isinstance(mapping, OrderedDict) else dict.keys(mapping))


def values_of(mapping: dict[Any, Any]) -> list[Any]:
    return list(OrderedDict.values(mapping) if isinstance(mapping, OrderedDict) else dict.values(mapping))


def members_of(collection: Any, base: Any) -> tuple[Any, ...]:
    """The items of a set or deque, bypassing any `__iter__` of a subclass."""
    return tuple(base.__iter__(collection))


def new_super_object(start: type, owner: Any, cls: type) -> Any:
    """Makes a `super` object. `cls` is unused, since it follows from the other two arguments."""
    return super(start, owner)


def traceback_entry(inner: TracebackType | None, code: CodeType, pc: int, globals_: Any, kept: Any) -> TracebackType:
    entry = new_traceback(inner, decode(code), pc, globals_)
    if kept is not None:
        keep_alive(entry, kept)
    return entry


def keep_alive(entry: TracebackType, values: tuple[Any, ...]) -> None:
    """Makes a traceback entry hold these values, as a real one holds the locals of its frame."""
    entry.tb_frame.f_locals.setdefault(".kept", []).append(values)


def call_by_names(function: Callable[..., Any], names: tuple[str, ...], *values: Any) -> Any:
    """Calls the function, and passes the last values by the keywords in `names`."""
    positional = len(values) - len(names)
    return function(*values[:positional], **dict(zip(names, values[positional:], strict=True)))


def set_field(owner: Any, name: str, value: Any) -> None:
    """Sets a slot or a field kept in C, bypassing any `__setattr__` and any property that hides it."""
    for cls in type(owner).__mro__:
        descriptor = vars(cls).get(name)
        if isinstance(descriptor, (types.MemberDescriptorType, types.GetSetDescriptorType)):
            return descriptor.__set__(owner, value)
    raise AttributeError(name)


def bind_native_method(function: Any, owner: Any) -> Any:
    if isinstance(function, types.ClassMethodDescriptorType):
        return function.__get__(None, owner)
    return function.__get__(owner, type(owner))


def delete_slot(owner: Any, descriptor: Any) -> None:
    descriptor.__delete__(owner)


def make_another(serial: int, make: Callable[..., Any], *args: Any) -> Any:
    """Calls `make(*args)` in the prologue. `serial` keeps two equal calls from being merged into one."""
    return make(*args)


def place_of(code: CodeType) -> tuple[Any, ...]:
    """Where code stands in its source: the file, and the positions of its instructions and those of nested code."""
    nested = (place_of(each) for each in code.co_consts if type(each) is CodeType)
    return code.co_filename, code.co_firstlineno, code.co_linetable, *nested
