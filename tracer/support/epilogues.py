"""Turns an epilogue's source into a function that tracebacks and debuggers can show."""

from __future__ import annotations

import itertools
import linecache
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

_FILE = "<tracer epilogue"
_numbers = itertools.count(1)


def compile_epilogue(source: str, constants: dict[str, Any]) -> Callable[..., Any]:
    file, namespace = f"{_FILE} {next(_numbers)}>", dict(constants)
    exec(compile(source, file, "exec"), namespace)
    function: Callable[..., Any] = namespace.pop("epilogue")
    vars(function).update(source=source, constants=dict(constants))
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    weakref.finalize(function, linecache.cache.pop, file, None)
    return function


def parts_of(value: Any) -> tuple[str, dict[str, Any]] | None:
    """The source and the constants that an epilogue was compiled from. None if the value is no epilogue."""
    is_epilogue = type(value) is FunctionType and value.__code__.co_filename.startswith(_FILE)
    return (value.source, value.constants) if is_epilogue else None
