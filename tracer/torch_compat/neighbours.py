"""Tells torch's own code from that of others, and lets the tracer run inside `torch.compile` or a checkpoint."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
import torch._compile

P = ParamSpec("P")
R = TypeVar("R")

_TORCH = os.path.dirname(torch.__file__) + os.sep
_NAMESPACES = ("aten", "prims", "profiler", "quantized", "inductor", "_c10d_functional", "_c10d_functional_autograd")
_WHOLLY_IN_THE_GRAPH = (
    *("cond", "while_loop", "map_impl", "scan", "associative_scan", "flex_attention"),
    *("wrap", "tag_activation_checkpoint", "autograd_function_apply"),
)
"""Other higher-order operators look their bodies up in tables."""


def is_torch_file(file: str) -> bool:
    return file.startswith(_TORCH)


def is_torchs_operator(operator: Any) -> bool:
    if isinstance(operator, torch._ops.HigherOrderOperator):
        return operator.name() in _WHOLLY_IN_THE_GRAPH
    return str(operator).partition(".")[0] in _NAMESPACES


def has_python_dispatch(tensor: torch.Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def ends_recomputation(error: BaseException) -> bool:
    """A checkpoint around the traced code raises this from inside an operator, once it has all that it needs."""
    return (type(error).__module__, type(error).__name__) == ("torch.utils.checkpoint", "_StopRecomputationError")


def hidden_from_dynamo(function: Callable[P, R]) -> Callable[P, R]:
    """As `torch.compiler.disable`, but torch loads Dynamo only when the result is called."""
    return torch._compile._disable_dynamo(function)


def hides_from_dynamo(file: str) -> bool:
    """Whether `hidden_from_dynamo` makes its wrappers there. Torch puts them on many of its own functions."""
    return file == torch._compile.__file__
