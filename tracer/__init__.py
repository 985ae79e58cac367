"""A bytecode tracer for PyTorch: `@trace` makes code faster without changing what it does."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tracer.errors import BackendError, GraphBreakError, RecompileError, TracerError, TracerWarning, VerificationError

if TYPE_CHECKING:
    from tracer.api import explain, record, reset, trace
    from tracer.marks import disable, graph_break, mark_dynamic, mark_static
    from tracer.report import Report
    from tracer.routing import install, uninstall
    from tracer.runtime.functions import is_traced, original

__all__ = [
    "BackendError",
    "GraphBreakError",
    "RecompileError",
    "Report",
    "TracerError",
    "TracerWarning",
    "VerificationError",
    "disable",
    "explain",
    "graph_break",
    "install",
    "is_traced",
    "mark_dynamic",
    "mark_static",
    "original",
    "record",
    "reset",
    "trace",
    "uninstall",
]
_MODULES = ("tracer.api", "tracer.marks", "tracer.routing", "tracer.runtime.functions")


def __getattr__(name: str) -> Any:
    """Imports the public names on first use, so that the command line can answer without importing torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    for module in ("tracer.report",) if name == "Report" else _MODULES:
        members = vars(importlib.import_module(module))
        globals().update({each: members[each] for each in __all__ if each in members})
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
