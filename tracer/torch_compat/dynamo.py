"""Recognises Dynamo's functions, and the marks that `torch.compiler` puts on others, without importing it."""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
import torch._compile
from torch.utils.weak import WeakIdRef

from tracer.libraries import TORCH

P = ParamSpec("P")
R = TypeVar("R")

_DYNAMO = TORCH + "_dynamo"
_FORWARDERS = (
    "OptimizedModule.",
    "_set_in_optimized_module",
    "wrap_inline.",
    "wrap_dunder_call_ctx_manager",
    "TransformGetItemToIndex",
    "mod_index",
    "ModIndex",
    "ErrorOnGraphBreak",
    "error_on_graph_break",
)
FLEX_ATTENTION = os.path.join(TORCH, "nn", "attention", "flex_attention.py")
_ASK_FOR_THEIR_CALLERS = (TORCH + "_utils.py", _DYNAMO, TORCH + "compiler", FLEX_ATTENTION)
_RESULTS: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()


def is_dynamo_file(file: str) -> bool:
    """Whether this is a file of Dynamo's, which defines the wrappers of `torch.compile` and `compiler.disable`."""
    return file.startswith(_DYNAMO)


def is_dynamo_function(function: Callable[..., Any]) -> bool:
    return is_dynamo_file(function.__code__.co_filename)


def only_forwards(function: Callable[..., Any]) -> bool:
    """Whether this function of Dynamo's only passes calls on, or is plain Python that we can trace."""
    return function.__code__.co_qualname.startswith(_FORWARDERS)


def is_torch_optim(file: str) -> bool:
    return file.startswith(TORCH + "optim")


def hidden_from_dynamo(function: Callable[P, R]) -> Callable[P, R]:
    """As `torch.compiler.disable`, but torch loads Dynamo only when the result is called."""
    return torch._compile._disable_dynamo(function)


def hides_from_dynamo(file: str) -> bool:
    """Whether this file defines the wrappers of `hidden_from_dynamo`. Torch puts them on many of its own functions."""
    return file == torch._compile.__file__


def asks_for_torch_itself(file: str) -> bool:
    """Whether code in this file that calls `is_compiling` wants to know for torch's own sake."""
    return file.startswith(TORCH) and not file.startswith(_ASK_FOR_THEIR_CALLERS)


def is_dynamos_patch(function: Callable[..., Any]) -> bool:
    return function.__name__.startswith("patched_") and function.__module__ == "torch._dynamo.mutation_guard"


def is_disabled_for_dynamos_sake(function: Callable[..., Any]) -> bool:
    """Whether this is a part of `torch.optim` that Dynamo, once it has run, disables because it can't trace it."""
    message = vars(function).get("_torchdynamo_disable_msg")
    return is_dynamo_function(function) and isinstance(message, str) and "optimizer" in message and _is_torchs(function)


def is_allowed_in_graph(function: Callable[..., Any]) -> bool:
    """Whether the program has passed this to `allow_in_graph`. Torch's entries don't count, so no table is loaded."""
    table = getattr(sys.modules.get("torch._dynamo.trace_rules"), "_allowed_callable_ids", None)
    return id(function) in (getattr(table, "function_ids", None) or ()) and not _is_torchs(function)


def _is_torchs(function: Callable[..., Any]) -> bool:
    return str(function.__module__).partition(".")[0] == "torch"


def is_assumed_constant(function: Callable[..., Any]) -> bool:
    return "_dynamo_marked_constant" in vars(function) and not _is_torchs(function)


def constant_result(function: Callable[..., Any], keywords: tuple[str, ...], *args: Any) -> Any:
    """The result of an `assume_constant_result` function. The last `args` go by keyword.

    It runs once in each process for the same arguments, and all tensors count as the same.
    """
    results, key = _RESULTS.setdefault(function, {}), (keywords, *map(_key_of, args))
    if key not in results:
        count = len(args) - len(keywords)
        results[key] = function(*args[:count], **dict(zip(keywords, args[count:], strict=True)))
    return results[key]


def _key_of(argument: Any) -> Any:
    if isinstance(argument, torch.Tensor):
        return torch.Tensor
    with contextlib.suppress(TypeError):  # So that the results keep no model alive.
        return WeakIdRef(argument)
    return type(argument), argument
