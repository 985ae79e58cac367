"""Tells the operators that torch itself defines from those that a program or a library has registered."""

from __future__ import annotations

from typing import Any

import torch
import torch._compile

_NAMESPACES = ("aten", "prims", "profiler", "quantized", "inductor", "_c10d_functional", "_c10d_functional_autograd")
_WHOLLY_IN_THE_GRAPH = (
    *("cond", "while_loop", "map_impl", "scan", "associative_scan", "flex_attention"),
    *("wrap", "tag_activation_checkpoint", "autograd_function_apply"),
)
"""Other higher-order operators look their bodies up in tables."""


def is_torchs_operator(operator: Any) -> bool:
    if isinstance(operator, torch._ops.HigherOrderOperator):
        return operator.name() in _WHOLLY_IN_THE_GRAPH
    return str(operator).partition(".")[0] in _NAMESPACES
