"""The tags by which AOTAutograd learns what to compute again in a backward pass."""

from __future__ import annotations

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from tracer.ir.operator_facts import facts_of_node


def tag_for_recomputation(nodes: list[fx.Node], region: int) -> None:
    """Tags the nodes of a checkpointed region. Later regions must have higher numbers.

    Random operators are left out, since not all of torch's passes can draw their numbers again.
    """
    for node in nodes:
        if not facts_of_node(node).draws:
            node.meta.update(recompute=CheckpointPolicy.PREFER_RECOMPUTE, ac_graph_id=region)


def forbid_recomputation(node: fx.Node) -> None:
    node.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def tag_backward_pass(graph: fx.Graph) -> None:
    """Tags a backward pass inside the graph, so that torch recomputes for it too. That works only for a single pass."""
    passes = graph.find_nodes(op="call_function", target=torch.autograd.grad)
    if len(passes) == 1:
        passes[0].meta["autograd_backward"] = True
