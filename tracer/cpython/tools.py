"""Finds the debuggers and coverage tools that watch a program line by line."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator


def line_watcher() -> str | None:
    """The name of the debugger or coverage tool that is on, if there is one. Profilers don't count."""
    if (function := sys.gettrace()) is not None:
        return str(getattr(function, "__qualname__", type(function).__qualname__))
    if hasattr(sys, "monitoring"):
        tools = sys.monitoring
        return tools.get_tool(tools.DEBUGGER_ID) or tools.get_tool(tools.COVERAGE_ID)
    return None


@contextlib.contextmanager
def lines_unwatched() -> Iterator[None]:
    """Takes this thread's trace function off for the block."""
    function = sys.gettrace()
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(function)
