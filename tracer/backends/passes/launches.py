"""Saves kernel launches on a GPU."""

from __future__ import annotations

import torch
from torch.fx import Graph

_MOST_PIECES_TO_FUSE = 8
"""Inductor concatenates up to this many tensors in one kernel. Beyond that, it launches one for each."""


def join_numbers_in_one_launch(graph: Graph) -> None:
    """Leaves the likes of `torch.stack(norms)`, with a number for each parameter, to torch's own kernel."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.cat.default):
        pieces, result = node.args[0], node.meta["val"]
        is_one_each = type(result.numel()) is int and result.numel() == len(pieces)
        if result.is_cuda and is_one_each and len(pieces) > _MOST_PIECES_TO_FUSE:
            node.meta["should_fallback"] = True
