"""Keeps the errors for negative indices."""

from __future__ import annotations

import torch
from torch.fx import Graph

from tracer.backends.graphs import is_tensor, value_of
from tracer.backends.passes.editing import operation

_WITHOUT_NEGATIVES = ("index_select", "index_add", "index_copy")
"""Inductor turns these into plain indexing, which counts a negative index from the end."""


def refuse_negative_indices(graph: Graph) -> None:
    """They are put out of range, where the kernel's own check finds them."""
    for node in graph.nodes:
        if operation(node)[0] not in _WITHOUT_NEGATIVES:
            continue
        index = node.kwargs["index"] if "index" in node.kwargs else node.args[2]
        if is_tensor(index):
            too_large = torch.iinfo(value_of(index).dtype).max
            with graph.inserting_before(node):
                is_negative = graph.call_function(torch.lt, (index, 0))
                checked = graph.call_function(torch.masked_fill, (index, is_negative, too_large))
            checked.meta["value"] = value_of(index)
            if "index" in node.kwargs:
                node.update_kwarg("index", checked)
            else:
                node.update_arg(2, checked)
