"""Tells whether a backward pass reads state that may be different by the time that it runs.

Guards are checked before the forward pass, so they can't vouch for a number in a global or on a class. Functions,
classes and modules are taken to stay as they are from a forward pass to its backward pass.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Iterator
from typing import Any

import torch

from tracer.cpython.decode import decode
from tracer.cpython.instructions import Op
from tracer.recording.variable_builder import UNIQUE
from tracer.torch_compat.autograd import class_of_native_apply

_OPERATORS = (types.BuiltinFunctionType, torch.library.CustomOpDef, torch._C.ScriptFunction)
_CLASS_NAMES = ("__module__", "__doc__", "_backward_cls")


def changing_state(function: Any) -> str | None:
    """Gives the name of any state that may change and that `function`, or one that it may call, mentions."""
    return _search(function, "backward", frozenset(), set())


def changing_globals(code: types.CodeType, namespace: dict[str, Any]) -> str | None:
    """As `changing_state`, for a function with no closure that is yet to be made."""
    return changing_state(types.FunctionType(code, namespace))


def _search(value: Any, name: str, mentioned: frozenset[str], seen: set[Any]) -> str | None:
    if (id(value), mentioned) in seen:
        return None
    seen.add((id(value), mentioned))
    value = class_of_native_apply(value) or value
    if isinstance(value, type(torch.autograd.Function)):
        mentioned |= {"forward", "setup_context"}
    if isinstance(value, types.MethodType):
        names = frozenset(_names_in(value.__func__.__code__))
        return _search(value.__func__, name, names, seen) or _search(value.__self__, name, names, seen)
    if isinstance(value, (staticmethod, classmethod)):
        value = value.__func__
    if isinstance(value, types.FunctionType):
        parts, mentioned = _reads_of(value), frozenset(_names_in(value.__code__))
    elif isinstance(value, (type, types.ModuleType)):
        parts = _attributes(value, mentioned)
    else:
        return None if _is_code(value) else name
    return next(filter(None, (_search(part, its_name, mentioned, seen) for its_name, part in parts)), None)


def _is_code(value: Any) -> bool:
    return isinstance(value, _OPERATORS) or (type(value) in UNIQUE and callable(value))


def _reads_of(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """Yields the names and values that a function may read. For a library's wrapper, only the wrapped one counts."""
    code = function.__code__
    is_library = _is_library(function.__globals__.get("__name__", ""))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            content = cell.cell_contents
        except ValueError:
            content = None
        if not is_library or isinstance(content, types.FunctionType):
            yield name, content
    if not is_library:
        yield from ((name, function.__globals__[name]) for name in _globals_in(code) if name in function.__globals__)
        yield from ((name, sys.modules[name]) for name in code.co_names if name in sys.modules)  # It may import them.
        yield from _attributes(function, frozenset(_names_in(code)))


def _attributes(owner: Any, mentioned: frozenset[str]) -> Iterator[tuple[str, Any]]:
    for holder in owner.__mro__ if isinstance(owner, type) else [owner]:
        if not _is_library(holder.__name__ if isinstance(holder, types.ModuleType) else holder.__module__):
            for name in sorted(mentioned.intersection(vars(holder)).difference(_CLASS_NAMES)):
                yield f"{holder.__name__}.{name}", vars(holder)[name]


def _is_library(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package in ("torch", "numpy", "tracer") or package in sys.stdlib_module_names


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes_in(constant)


def _names_in(code: types.CodeType) -> Iterator[str]:
    """Yields the names that the code mentions. String constants count, since `getattr` may be given one."""
    for each in _codes_in(code):
        yield from each.co_names
        yield from (constant for constant in each.co_consts if isinstance(constant, str))


def _globals_in(code: types.CodeType) -> Iterator[str]:
    for each in _codes_in(code):
        yield from (step.arg for step in decode(each).instructions if step.op is Op.LOAD_GLOBAL)
