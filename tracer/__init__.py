"""A bytecode tracer for PyTorch: `@trace` makes code faster without changing what it does."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tracer.errors import BackendError, GraphBreakError, TracerError, TracerWarning, VerificationError

if TYPE_CHECKING:
    from tracer.api import explain, record, reset, trace
    from tracer.marks import disable, graph_break, mark_dynamic, mark_static
    from tracer.report import Report

__all__ = [
    "BackendError",
    "GraphBreakError",
    "Report",
    "TracerError",
    "TracerWarning",
    "VerificationError",
    "disable",
    "explain",
    "graph_break",
    "mark_dynamic",
    "mark_static",
    "record",
    "reset",
    "trace",
]


def __getattr__(name: str) -> Any:
    """Imports the public names on first use, so that the command line can answer without importing torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    for module in ("tracer.report",) if name == "Report" else ("tracer.api", "tracer.marks"):
        members = vars(importlib.import_module(module))
        globals().update({each: members[each] for each in __all__ if each in members})
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
