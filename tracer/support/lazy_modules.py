"""The node by which a graph gives a lazy module's parameter its memory."""

from __future__ import annotations

import torch
from torch import fx


def give_memory(parameter: torch.Tensor, memory: torch.Tensor) -> torch.Tensor:
    parameter.data = memory
    return parameter


def runs_only_once(graph: fx.Graph) -> bool:
    """The module is no longer lazy afterwards, so such a graph isn't worth compiling, nor could AOTAutograd."""
    return bool(graph.find_nodes(op="call_function", target=give_memory))
