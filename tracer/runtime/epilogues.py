"""Turns an epilogue's lines into a function that tracebacks and debuggers can show."""

from __future__ import annotations

import itertools
import linecache
import weakref
from collections.abc import Callable, Iterable
from typing import Any

_numbers = itertools.count(1)


def epilogue_source(lines: Iterable[str]) -> str:
    return "def epilogue(given, out, call):\n" + "".join(f"    {line}\n" for line in lines)


def compile_epilogue(source: str, constants: dict[str, Any]) -> Callable[..., Any]:
    file, namespace = f"<tracer epilogue {next(_numbers)}>", dict(constants)
    exec(compile(source, file, "exec"), namespace)
    function: Callable[..., Any] = namespace.pop("epilogue")
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    weakref.finalize(function, linecache.cache.pop, file, None)
    return function
