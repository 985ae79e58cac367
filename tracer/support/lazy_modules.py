"""The node by which a graph gives a lazy module's parameter its memory."""

from __future__ import annotations

import torch
from torch import fx


def give_memory(parameter: torch.Tensor, memory: torch.Tensor) -> torch.Tensor:
    parameter.data = memory
    return parameter


def runs_only_once(graph: fx.Graph) -> bool:
    """Whether the graph initialises a lazy module, and so runs once. AOTAutograd couldn't compile it, nor need it."""
    return bool(graph.find_nodes(op="call_function", target=give_memory))
