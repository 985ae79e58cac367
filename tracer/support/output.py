"""What guards and epilogues call for `print`, logging and warnings."""

from __future__ import annotations

import sys
import warnings
from types import CodeType
from typing import Any

from tracer.cpython.decode import decode
from tracer.cpython.frames import stand_in
from tracer.events import SourceSpan


def is_users_stream(file: Any) -> bool:
    """Whether writing to the file may run the user's code. The Python streams of notebooks and test runners don't."""
    write = getattr(type(file), "write", None)
    return write is None or _is_users(write)


def _is_users(function: Any) -> bool:
    code = getattr(function, "__code__", None)
    return code is not None and not SourceSpan(code.co_filename, code.co_qualname, 0).in_library


def logs_to_users_code(logger: Any, level: int) -> bool:
    """Whether a message would reach a filter, a handler, a formatter or a stream that the program has defined."""
    if not logger.isEnabledFor(level):
        return False
    parts = [logger, *logger.filters]
    while logger is not None:
        for handler in logger.handlers:
            parts += [handler, *handler.filters, handler.formatter, vars(handler).get("stream")]
        logger = logger.parent if logger.propagate else None
    hooks = ("handle", "filter", "emit", "format", "write")
    return any(_is_users(part) or any(_is_users(getattr(part, hook, None)) for hook in hooks) for part in parts)


def prints_to_users_stream() -> bool:
    return sys.stdout is not None and is_users_stream(sys.stdout)


def print_to(file: Any, values: tuple[Any, ...], sep: str | None, end: str | None, flush: Any) -> None:
    for index, value in enumerate(values):
        if index:
            file.write(" " if sep is None else sep)
        file.write(str(value))
    file.write("\n" if end is None else end)
    if flush:
        file.flush()


def call_from(
    frames: tuple[tuple[CodeType, int, dict[str, Any]], ...], function: Any, args: Any, kwargs: Any = None
) -> Any:
    """Makes a call from stand-ins for the user's frames, innermost first, which is where a message will point."""
    kwargs = kwargs or {}
    for code, pc, globals_ in frames:
        function, args, kwargs = stand_in(decode(code), pc, globals_), (function, args, kwargs), {}
    return function(*args, **kwargs)


def warning_may_raise(category: Any) -> bool:
    return any(rule[0] == "error" and (category is None or issubclass(category, rule[2])) for rule in warnings.filters)
