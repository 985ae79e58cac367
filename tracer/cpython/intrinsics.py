"""The functions that APPLY calls where no builtin does an opcode's job.

They run natively at a graph break, and are traced like user code. So they are plain Python, raise CPython's own
messages, and don't use the opcode that they stand for.
"""

from __future__ import annotations

import builtins
import importlib
import sys
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

from tracer.cpython.flags import HEAP_TYPE, IMMUTABLE_TYPE
from tracer.cpython.instructions import Marker
from tracer.cpython.versions import ANNOTATIONS_ARE_LAZY, UNPACK_ERROR_TELLS_LENGTH, WITH_ERROR_NAMES_METHOD

NULL = Marker.NULL
EXHAUSTED = Marker.EXHAUSTED


# Types


def type_flags(obj: object) -> int:
    return type(obj).__flags__


def lookup_special(obj: object, name: str) -> Any:
    """An attribute of the object's type, bound to the object; NULL if the type has none."""
    found = _lookup(type(obj), name)
    if found is NULL:
        return NULL
    bind = _lookup(type(found), "__get__")
    return found if bind is NULL else bind(found, obj, type(obj))


def _lookup(cls: type, name: str) -> Any:
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return NULL


def type_name(cls: type) -> str:
    """The name that CPython's messages use: types that are written in C have their module in it."""
    if cls.__flags__ & (HEAP_TYPE | IMMUTABLE_TYPE) == HEAP_TYPE or cls.__module__ == "builtins":
        return cls.__name__
    return cls.__module__ + "." + cls.__name__


def qualified_type_name(cls: type) -> str:
    return cls.__qualname__ if cls.__module__ in ("builtins", "__main__") else cls.__module__ + "." + cls.__qualname__


def _is_iterable(obj: object) -> bool:
    cls = type(obj)
    if cls is tuple or cls is list:
        return True
    return _lookup(cls, "__iter__") is not NULL or _lookup(cls, "__getitem__") is not NULL


# Iteration


def advance(iterator: Iterator[Any]) -> Any:
    return next(iterator, EXHAUSTED)


def check_iterator(iterator: Any) -> Any:
    """Passes on what an `__iter__` has returned."""
    if _lookup(type(iterator), "__next__") is NULL:
        raise TypeError(f"iter() returned non-iterator of type '{type_name(type(iterator))}'")
    return iterator


def unpack(iterable: Any, count: int) -> tuple[Any, ...]:
    iterator = _start_unpacking(iterable)
    items = _take(iterator, count)
    if len(items) < count:
        raise ValueError(f"not enough values to unpack (expected {count}, got {len(items)})")
    if advance(iterator) is EXHAUSTED:
        return tuple(items)
    if UNPACK_ERROR_TELLS_LENGTH and type(iterable) in (list, tuple, dict):
        raise ValueError(f"too many values to unpack (expected {count}, got {len(iterable)})")
    raise ValueError(f"too many values to unpack (expected {count})")


def unpack_starred(iterable: Any, before: int, after: int) -> tuple[Any, ...]:
    """The items for `before` targets, a list for the starred one, and the items for `after` targets."""
    iterator = _start_unpacking(iterable)
    items = _take(iterator, before)
    rest = list(iterator) if len(items) == before else []
    found = len(items) + len(rest)
    if found < before + after:
        raise ValueError(f"not enough values to unpack (expected at least {before + after}, got {found})")
    cut = len(rest) - after
    return tuple(items + [rest[:cut]] + rest[cut:])


def _start_unpacking(iterable: Any) -> Iterator[Any]:
    if not _is_iterable(iterable):
        raise TypeError(f"cannot unpack non-iterable {type_name(type(iterable))} object")
    iterator: Iterator[Any] = iter(iterable)
    return iterator


def _take(iterator: Iterator[Any], count: int) -> list[Any]:
    items: list[Any] = []
    while len(items) < count:
        item = advance(iterator)
        if item is EXHAUSTED:
            break
        items.append(item)
    return items


def check_starred(iterable: Any) -> Any:
    """Passes on what follows a `*` in a display."""
    if type(iterable) is tuple or _is_iterable(iterable):
        return iterable
    raise TypeError(f"Value after * must be an iterable, not {type_name(type(iterable))}")


def delegate_send(iterator: Any, sent: object) -> tuple[bool, Any]:
    """One step of `yield from`: whether the iterator has finished, and what it returned or else yielded."""
    try:
        return False, next(iterator) if sent is None else iterator.send(sent)
    except StopIteration as stop:
        return True, stop.value


def delegate_throw(iterator: Any, exception: BaseException) -> tuple[bool, Any]:
    """The step of `yield from` for an exception that is thrown in."""
    closing = isinstance(exception, GeneratorExit)
    method: Any = getattr(iterator, "close" if closing else "throw", NULL)
    if method is NULL:
        raise exception
    if closing:
        method()
        raise exception
    try:
        return False, method(exception)
    except StopIteration as stop:
        return True, stop.value


# Displays


def build_dict(*keys_and_values: Any) -> dict[Any, Any]:
    result: dict[Any, Any] = dict()
    for index in range(0, len(keys_and_values), 2):
        result[keys_and_values[index]] = keys_and_values[index + 1]
    return result


def build_set(*items: Any) -> set[Any]:
    return set(items)


def build_string(*parts: str) -> str:
    return "".join(parts)


def build_interpolation(value: object, expression: str, spec: str, conversion: str | None) -> Any:
    return importlib.import_module("string.templatelib").Interpolation(value, expression, conversion, spec)


def build_template(strings: tuple[str, ...], interpolations: tuple[Any, ...]) -> Any:
    parts = [strings[0]]
    for index in range(len(interpolations)):
        parts += (interpolations[index], strings[index + 1])
    return importlib.import_module("string.templatelib").Template(*parts)


def update_dict(target: dict[Any, Any], mapping: Any) -> None:
    if not hasattr(mapping, "keys"):
        raise TypeError(f"'{type_name(type(mapping))}' object is not a mapping")
    target.update(mapping)


# Calls and functions


def star_arguments(iterable: Any, callee: object) -> tuple[Any, ...]:
    if not _is_iterable(iterable):
        raise TypeError(f"{_describe(callee)} argument after * must be an iterable, not {type_name(type(iterable))}")
    return tuple(iterable)


def merge_keywords(target: dict[Any, Any], mapping: Any, callee: object) -> None:
    is_plain = _lookup(type(mapping), "__iter__") is dict.__iter__
    if not is_plain and not hasattr(mapping, "keys"):
        raise TypeError(f"{_describe(callee)} argument after ** must be a mapping, not {type_name(type(mapping))}")
    for key in list(dict.keys(mapping) if is_plain else mapping.keys()):
        if key in target:
            raise TypeError(f"{_describe(callee)} got multiple values for keyword argument '{key!s}'")
        target[key] = dict.__getitem__(mapping, key) if is_plain else mapping[key]


def _describe(callee: Any) -> str:
    if not hasattr(callee, "__qualname__"):
        return str(callee)
    module = getattr(callee, "__module__", None)
    return f"{callee.__qualname__}()" if module in (None, "builtins") else f"{module}.{callee.__qualname__}()"


def make_function(
    code: CodeType,
    globals: dict[str, Any],
    defaults: tuple[Any, ...] | None,
    kwdefaults: dict[str, Any] | None,
    annotations: Any,
    closure: tuple[CellType, ...] | None,
) -> Any:
    """Makes a function. `annotations` is a tuple of names and values by turns, or from Python 3.14 a function."""
    function: Any = FunctionType(code, globals, None, defaults, closure)
    if kwdefaults is not None:
        function.__kwdefaults__ = kwdefaults
    if annotations is not None and ANNOTATIONS_ARE_LAZY:
        annotations.__qualname__ = code.co_qualname + ".__annotate__"
        function.__annotate__ = annotations
    elif annotations is not None:
        function.__annotations__ = build_dict(*annotations)
    return function


# Names


def delete_global(globals: dict[str, Any], name: str) -> None:
    if name not in globals:
        raise NameError(f"name '{name}' is not defined", name=name)
    dict.__delitem__(globals, name)


def find_in_namespace(namespace: Any, name: str) -> Any:
    try:
        return namespace[name]
    except KeyError:
        return EXHAUSTED


def import_name(name: str, globals: dict[str, Any], fromlist: Any, level: int) -> Any:
    return builtins.__import__(name, globals, None, fromlist, level)


def import_from(module: Any, name: str) -> Any:
    found = getattr(module, name, NULL)
    if found is not NULL:
        return found
    # The real statement finds a submodule that is still being imported, or words the error in one of many ways.
    namespace: dict[str, Any] = {"__builtins__": {"__import__": lambda *request: module}}
    exec(compile(f"from module import {name} as found", __file__, "exec"), namespace)
    return namespace["found"]


# Exceptions


def handled_exception() -> BaseException | None:
    return sys.exception()


def check_reraised(exception: BaseException | None) -> BaseException:
    if exception is None:
        raise RuntimeError("No active exception to reraise")
    return exception


def make_exception(raised: Any) -> Any:
    return _instantiate(raised, "exceptions must derive from BaseException")


def make_exception_from(raised: Any, cause: Any) -> Any:
    exception = make_exception(raised)
    if cause is not None:
        cause = _instantiate(cause, "exception causes must derive from BaseException")
    exception.__cause__ = cause
    return exception


def _instantiate(raised: Any, complaint: str) -> Any:
    if issubclass(type(raised), BaseException):
        return raised
    if not _is_exception_class(raised):
        raise TypeError(complaint)
    exception = raised()
    if not issubclass(type(exception), BaseException):
        raise TypeError(
            f"calling {raised!r} should have returned an instance of BaseException, not {type(exception)!r}"
        )
    return exception


def _is_exception_class(cls: Any) -> bool:
    return issubclass(type(cls), type) and issubclass(cls, BaseException)


def exception_matches(exception: BaseException | None, classes: Any) -> bool:
    """Whether an `except` clause matches. It goes by the real bases, whatever a metaclass says about subclasses."""
    matches = False
    for cls in classes if isinstance(classes, tuple) else (classes,):
        if not _is_exception_class(cls):
            raise TypeError("catching classes that do not inherit from BaseException is not allowed")
        matches = matches or type.__subclasscheck__(cls, type(exception))
    return matches


def context_method(manager: object, name: str) -> Any:
    """The bound `__enter__` or `__exit__`."""
    method = lookup_special(manager, name)
    if method is NULL:
        raise TypeError(_not_a_context_manager(type(manager), name))
    return method


def _not_a_context_manager(cls: type, missing: str) -> str:
    name = qualified_type_name(cls) if WITH_ERROR_NAMES_METHOD else type_name(cls)
    message = f"'{name}' object does not support the context manager protocol"
    if WITH_ERROR_NAMES_METHOD or missing == "__exit__":
        message += f" (missed {missing} method)"
    if WITH_ERROR_NAMES_METHOD and _lookup(cls, "__aenter__") is not NULL and _lookup(cls, "__aexit__") is not NULL:
        message += " but it supports the asynchronous context manager protocol. Did you mean to use 'async with'?"
    return message
