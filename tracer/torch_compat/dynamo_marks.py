"""Reads the marks that `torch.compiler` puts on functions, without importing Dynamo."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch

_TORCH = os.path.dirname(torch.__file__) + os.sep
_ASK_FOR_THEIR_CALLERS = (_TORCH + "_utils.py", _TORCH + "_dynamo", _TORCH + "compiler")
_RESULTS: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()


def is_torchs_own(file: str) -> bool:
    """Whether code in this file that calls `is_compiling` wants to know for torch's own sake."""
    return file.startswith(_TORCH) and not file.startswith(_ASK_FOR_THEIR_CALLERS)


def is_dynamos_patch(function: Callable[..., Any]) -> bool:
    return function.__name__.startswith("patched_") and function.__module__ == "torch._dynamo.mutation_guard"


def is_disabled_for_dynamos_sake(function: Callable[..., Any]) -> bool:
    """Once it has run, Dynamo disables the parts of `torch.optim` that it can't trace."""
    message = vars(function).get("_torchdynamo_disable_msg")
    is_wrapper = function.__code__.co_filename.startswith(_TORCH + "_dynamo")
    return is_wrapper and isinstance(message, str) and "optimizer" in message and _is_torchs(function)


def is_allowed_in_graph(function: Callable[..., Any]) -> bool:
    """Only what the program has added to Dynamo's table counts, so the table is never made to load."""
    table = getattr(sys.modules.get("torch._dynamo.trace_rules"), "_allowed_callable_ids", None)
    return id(function) in (getattr(table, "function_ids", None) or ()) and not _is_torchs(function)


def _is_torchs(function: Callable[..., Any]) -> bool:
    return str(function.__module__).partition(".")[0] in ("torch", "einops")


def is_assumed_constant(function: Callable[..., Any]) -> bool:
    return "_dynamo_marked_constant" in vars(function) and not _is_torchs(function)


def constant_result(function: Callable[..., Any], *args: Any) -> Any:
    """The function is called once in each process for the same arguments."""
    results = _RESULTS.setdefault(function, {})
    if args not in results:
        results[args] = function(*args)
    return results[args]
